//! The files that a tool needs, and those that it leaves.

use benchloom_api::{Context, OrFail, Redactor, StepError, write_atomically};
use std::{
    env,
    fs::{self, File},
    io::{self, BufRead, BufReader, BufWriter, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};
use tempfile::TempDir;
use walkdir::WalkDir;

/// The folder of a working directory that holds what the tool was given. It is not kept.
const INPUTS: &str = "inputs";
pub(super) const HUB_CACHE: &str = "inputs/hub";
pub(super) const CACHED_TOKENIZER: &str = "benchloom/tokenizer";
const SYSTEM_AUTHORITIES: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"];
/// A model's folder also holds its weights.
const TOKENIZER_EXTENSIONS: [&str; 6] = ["json", "txt", "model", "jinja", "tiktoken", "py"];

/// A tool's working directory. A cluster sees nothing else of this host.
pub(super) struct WorkDir<'a> {
    pub(super) path: &'a Path,
    pub(super) is_remote: bool,
    pub(super) cx: &'a Context,
}

impl WorkDir<'_> {
    /// What the tool should call a tokenizer: an id, or a folder that it can read. With `as_cached`,
    /// a folder becomes [`CACHED_TOKENIZER`] in the Hugging Face cache [`HUB_CACHE`].
    pub(super) fn tokenizer(&self, name: &str, as_cached: bool) -> Result<String, StepError> {
        let path = self.cx.run().project_dir.join(name);
        let folder = match path.parent() {
            Some(folder) if path.is_file() => folder,
            _ if path.is_dir() => &path,
            _ => return Ok(name.to_owned()),
        };
        let is_wanted = |file: &Path| {
            TOKENIZER_EXTENSIONS.iter().any(|kind| file.extension() == Some(kind.as_ref()))
        };
        Ok(if as_cached {
            let (repository, commit) = ("hub/models--benchloom--tokenizer", "0".repeat(40));
            self.bring(folder, &format!("{repository}/snapshots/{commit}"), is_wanted)?;
            write_atomically(
                &self.path.join(format!("{INPUTS}/{repository}/refs/main")),
                commit.as_bytes(),
            )
            .or_fail("cannot pass on the tokenizer")?;
            CACHED_TOKENIZER.to_owned()
        } else if self.is_remote {
            format!("./{}", self.bring(folder, "tokenizer", is_wanted)?)
        } else {
            folder.to_string_lossy().into_owned()
        })
    }

    /// The path by which the tool can read a file or folder of this host.
    pub(super) fn data(&self, path: &Path) -> Result<String, StepError> {
        path.metadata().or_fail(format_args!("cannot read {}", path.display()))?;
        if !self.is_remote {
            return Ok(path.to_string_lossy().into_owned());
        }
        self.bring(path, &path.file_name().unwrap_or_default().to_string_lossy(), |_| true)
    }

    /// A value for `SSL_CERT_FILE`. That replaces the system's authorities, so they are included.
    pub(super) fn authorities(&self, ca_file: &Path) -> Result<String, StepError> {
        let what = format!("cannot read the authorities in {}", ca_file.display());
        let mut pem = fs::read(self.cx.run().project_dir.join(ca_file)).or_fail(what)?;
        let system = env::var_os("SSL_CERT_FILE").map(PathBuf::from).into_iter();
        let mut system = system.chain(SYSTEM_AUTHORITIES.map(PathBuf::from));
        pem.push(b'\n');
        pem.extend(system.find_map(|path| fs::read(path).ok()).unwrap_or_default());
        let name = format!("{INPUTS}/authorities.pem");
        write_atomically(&self.path.join(&name), &pem).or_fail("cannot pass on the authorities")?;
        Ok(name)
    }

    fn bring(
        &self,
        from: &Path,
        name: &str,
        is_wanted: impl Fn(&Path) -> bool,
    ) -> Result<String, StepError> {
        let name = format!("{INPUTS}/{name}");
        let copy = |from: &Path, to: &Path| {
            if is_wanted(from) { fs::copy(from, to).map(drop) } else { Ok(()) }
        };
        fs::create_dir_all(self.path.join(INPUTS))
            .and_then(|()| mirror(from, &self.path.join(&name), &copy))
            .or_fail(format_args!("cannot copy {}", from.display()))?;
        Ok(name)
    }

    /// Moves what the tool wrote to `kept`. With a `redactor`, secrets are masked on the way.
    pub(super) fn keep(&self, kept: &Path, redactor: Option<&Redactor>) -> Result<(), StepError> {
        let what = format!("cannot keep the tool's files in {}", kept.display());
        remove_folder(&self.path.join(INPUTS)).or_fail(&what)?;
        remove_folder(kept).and_then(|()| fs::create_dir_all(kept)).or_fail(&what)?;
        match redactor {
            Some(redactor) => {
                mirror(self.path, kept, &|from, to| copy_redacted(from, to, redactor))
            }
            None => fs::rename(self.path, kept),
        }
        .or_fail(&what)
    }
}

/// A folder to work in. Some programs write their API key into their files, so with secrets it lies
/// outside the run, which its files reach only once masked.
pub(super) fn scratch(has_secrets: bool, cx: &Context) -> Result<TempDir, StepError> {
    let parent = if has_secrets { env::temp_dir() } else { cx.state_dir()? };
    let mut folder = tempfile::Builder::new();
    if has_secrets {
        folder.permissions(fs::Permissions::from_mode(0o700));
    }
    folder.tempdir_in(parent).or_fail("cannot create a folder to work in")
}

/// Shows the kept folders `NAME` and `NAME-*` in the step's artifacts, without a second copy where
/// links work.
pub(crate) fn publish(name: &str, cx: &Context) -> Result<(), StepError> {
    let (artifacts, prefix) = (cx.artifacts_dir()?, format!("{name}-"));
    let link =
        |from: &Path, to: &Path| fs::hard_link(from, to).or_else(|_| fs::copy(from, to).map(drop));
    for kept in fs::read_dir(cx.state_dir()?).or_fail("cannot list the kept files")?.flatten() {
        let own_name = kept.file_name().to_string_lossy().into_owned();
        if own_name == name || own_name.starts_with(&prefix) {
            let to = artifacts.join(own_name);
            remove_folder(&to)
                .and_then(|()| mirror(&kept.path(), &to, &link))
                .or_fail(format_args!("cannot write {}", to.display()))?;
        }
    }
    Ok(())
}

pub(crate) fn remove_folder(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

fn mirror(from: &Path, to: &Path, copy: &dyn Fn(&Path, &Path) -> io::Result<()>) -> io::Result<()> {
    if from.is_file() {
        return copy(from, to);
    }
    // A link to a folder is not followed, since it may lead anywhere. Sockets and dangling links hold
    // nothing to keep.
    for entry in WalkDir::new(from) {
        let entry = entry?;
        let target = to.join(entry.path().strip_prefix(from).map_err(io::Error::other)?);
        if entry.path().is_file() {
            copy(entry.path(), &target)?;
        } else if entry.file_type().is_dir() || entry.depth() == 0 {
            fs::create_dir_all(target)?;
        }
    }
    Ok(())
}

fn copy_redacted(from: &Path, to: &Path, redactor: &Redactor) -> io::Result<()> {
    let (mut from, mut to) = (BufReader::new(File::open(from)?), BufWriter::new(File::create(to)?));
    let mut line = Vec::new();
    while from.read_until(b'\n', &mut line)? > 0 {
        for chunk in line.utf8_chunks() {
            to.write_all(redactor.redact(chunk.valid()).as_bytes())?;
            to.write_all(chunk.invalid())?;
        }
        line.clear();
    }
    to.flush()
}

#[cfg(test)]
mod tests {
    use super::*;
    use benchloom_api::ContextParts;

    #[test]
    fn a_cluster_gets_the_tokenizer_without_the_weights_and_only_results_are_kept() {
        let (project, work) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let cx = Context::new(ContextParts::standalone(project.path()));
        fs::create_dir(project.path().join("model")).unwrap();
        for name in ["tokenizer.json", "model.safetensors"] {
            fs::write(project.path().join("model").join(name), "x").unwrap();
        }
        let dir = WorkDir { path: work.path(), is_remote: true, cx: &cx };
        assert_eq!(dir.tokenizer("org/name", false).unwrap(), "org/name");
        let folder = work.path().join(dir.tokenizer("model/tokenizer.json", false).unwrap());
        assert!(
            folder.join("tokenizer.json").exists() && !folder.join("model.safetensors").exists()
        );

        fs::write(work.path().join("report"), b"key: sesame\n\xff").unwrap();
        cx.redactor().add("sesame");
        let kept = project.path().join("kept");
        dir.keep(&kept, Some(cx.redactor())).unwrap();
        assert_eq!(fs::read(kept.join("report")).unwrap(), b"key: ***\n\xff");
        assert_eq!(fs::read_dir(kept).unwrap().count(), 1);
    }
}
