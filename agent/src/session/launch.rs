//! Starts the command that is to be traced.

use std::{
    ffi::OsString,
    io,
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
};

use ktrail_live::capture::PrivateFile;
use ktrail_trace::Name;
use tokio::process::{Child, Command};

use super::inherited::Inherited;
use crate::output::caller::Caller;

#[derive(Debug, thiserror::Error)]
pub enum Unlaunchable {
    #[error("{0}: command not found")]
    NotFound(String),
    #[error(
        "{0}: command not found in sudo's PATH; give its full path, or run: \
         sudo env \"PATH=$PATH\" ktrail ..."
    )]
    HiddenBySudo(String),
    #[error("cannot run {0}: {1}")]
    Failed(String, io::Error),
}

impl Unlaunchable {
    /// As a shell has it.
    pub fn code(&self) -> u8 {
        match self {
            Self::Failed(_, error) if error.kind() != io::ErrorKind::NotFound => 126,
            _ => 127,
        }
    }
}

pub struct Launch {
    pub program: PathBuf,
    words: Vec<OsString>,
    caller: Option<Caller>,
    /// What replaces its standard input, output and error.
    pub streams: [Option<Stdio>; 3],
    pub private_files: Vec<PrivateFile>,
}

impl Launch {
    /// Searches PATH here, so that the trace starts with one exec that succeeds.
    pub fn find(words: &[OsString]) -> Result<Option<Self>, Unlaunchable> {
        let Some(name) = words.first() else { return Ok(None) };
        let (caller, text) = (Caller::find(), Name::from_os(name).to_string());
        let program = match which::which(name) {
            Ok(_) if text.contains('/') => name.into(),
            Ok(program) => program,
            Err(_) if text.contains('/') => {
                let error = Path::new(name).metadata().err();
                return Err(Unlaunchable::Failed(
                    text,
                    error.unwrap_or(io::ErrorKind::PermissionDenied.into()),
                ));
            }
            Err(_) if caller.is_some() => return Err(Unlaunchable::HiddenBySudo(text)),
            Err(_) => return Err(Unlaunchable::NotFound(text)),
        };
        Ok(Some(Self {
            program,
            words: words.to_vec(),
            caller,
            streams: Default::default(),
            private_files: Vec::new(),
        }))
    }

    pub fn spawn(self) -> Result<Child, Unlaunchable> {
        let mut command = Command::new(&self.program);
        command.arg0(&self.words[0]).args(&self.words[1..]);
        let is_redirected = self.streams.each_ref().map(Option::is_some);
        let [input, output, errors] = self.streams.map(|stream| stream.unwrap_or(Stdio::inherit()));
        command.stdin(input).stdout(output).stderr(errors);
        if let Some(caller) = &self.caller {
            caller.restore_environment(command.as_std_mut());
        }
        let (caller, private_files) = (self.caller, self.private_files);
        // SAFETY: the hook makes only calls that are safe between fork and exec.
        unsafe {
            command.pre_exec(move || {
                PrivateFile::substitute(&private_files)?;
                caller.as_ref().map_or(Ok(()), Caller::become_on_this_thread)?;
                Inherited::get().restore(is_redirected);
                Ok(())
            })
        };
        command
            .spawn()
            .map_err(|error| Unlaunchable::Failed(Name::from_os(&self.program).to_string(), error))
    }
}

/// As a shell reports it.
pub fn exit_code(status: ExitStatus) -> u8 {
    ktrail_trace::Ending::of(status.into_raw().cast_unsigned()).as_in_a_shell() as u8
}
