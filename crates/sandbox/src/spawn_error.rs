//! The failures of a launch, with the exit codes that a shell would give them.

/// Why the command never started.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct SpawnError {
    pub(super) code: u8,
    pub(super) message: String,
}

impl SpawnError {
    pub(super) fn cannot_execute(message: String) -> Self {
        Self { code: 126, message }
    }

    pub(super) fn not_found(message: String) -> Self {
        Self { code: 127, message }
    }

    /// 125 if the set-up failed, 126 if the command cannot be executed, 127 if there is none.
    pub fn exit_code(&self) -> u8 {
        self.code
    }
}

impl From<anyhow::Error> for SpawnError {
    fn from(error: anyhow::Error) -> Self {
        Self { code: 125, message: format!("{error:#}{}", linux::diagnostics::limit_help(&error)) }
    }
}
