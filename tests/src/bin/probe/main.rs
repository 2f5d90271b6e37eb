//! Makes socket calls for a test, and reports what the kernel answered.
//!
//! With no arguments it serves the requests of [`enforcer_tests::wire`] on its standard streams
//! until they close. `probe tcp ADDR:PORT` and `probe udp ADDR:PORT` make one attempt, print `ok`
//! or the errno's name, and exit with 0 or 1.

mod calls;
mod resolve;
mod session;

use std::process::{Command, ExitCode};
use std::{env, io};

use anyhow::{Result, bail};
use enforcer_tests::wire::Request;
use enforcer_tests::{Errno, Protocol};

use crate::calls::errno;
use crate::session::{Session, attempt, hand_over};

fn main() -> Result<ExitCode> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => serve()?,
        ["tcp", to] => return Ok(report(attempt(Protocol::Tcp, to.parse()?))),
        ["udp", to] => return Ok(report(attempt(Protocol::Udp, to.parse()?))),
        // The two steps of a hand-over: the middle of a double fork, and the successor.
        ["detach"] => {
            nix::unistd::setsid()?;
            Command::new(session::ITSELF).arg("inherit").spawn()?;
        }
        ["inherit"] => {
            answer(&mut Session::default(), Request::Identify)?;
            serve()?;
        }
        _ => bail!("usage: probe [tcp|udp ADDR:PORT]"),
    }
    Ok(ExitCode::SUCCESS)
}

fn serve() -> Result<()> {
    let mut session = Session::default();
    for line in io::stdin().lines() {
        match serde_json::from_str(&line?)? {
            Request::HandOver(successor) => return hand_over(successor),
            request => answer(&mut session, request)?,
        }
    }
    Ok(())
}

fn answer(session: &mut Session, request: Request) -> Result<()> {
    let reply = session.perform(request).map_err(|error| errno(&error));
    println!("{}", serde_json::to_string(&reply)?);
    Ok(())
}

fn report(outcome: io::Result<()>) -> ExitCode {
    match &outcome {
        Ok(()) => println!("ok"),
        Err(error) => println!("{:?}", Errno::from_raw(errno(error))),
    }
    u8::from(outcome.is_err()).into()
}
