//! Which cgroups are covered, as they are created, selected, detached and removed.

mod churn;
mod created;
mod descendants;
mod detach;
mod isolation;
mod removed;
mod selectors;
