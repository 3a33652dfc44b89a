//! Lays out the Debian package, from `packaging/` and from what the binary says of itself.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use walkdir::WalkDir;

use crate::shell::{Run, root};

const VERSION: &str = env!("CARGO_PKG_VERSION");
pub const UNIT: &str = "lib/systemd/system/ktrail.service";
pub const CONFIGURATION: &str = "etc/default/ktrail";
pub const MAN_PAGES: &str = "usr/share/man/man1";
pub const BASH_COMPLETION: &str = "usr/share/bash-completion/completions/ktrail";

/// Returns the package, which is in `folder`.
pub fn build(binary: &Path, folder: &Path, compression: &str) -> Result<PathBuf> {
    let (tree, manuals) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let (tree, manuals) = (tree.path(), manuals.path());
    let install = |from: &Path, to: &str, mode: &str| {
        Command::new("install").args(["-DTm", mode]).arg(from).arg(tree.join(to)).run()
    };
    install(binary, "usr/bin/ktrail", "755")?;
    for (from, to, mode) in [
        ("packaging/ktrail.service", UNIT, "644"),
        ("packaging/ktrail.default", CONFIGURATION, "644"),
        ("packaging/postinst", "DEBIAN/postinst", "755"),
        ("packaging/prerm", "DEBIAN/prerm", "755"),
        ("packaging/prometheus/ktrail-alerts.yml", "usr/share/ktrail/ktrail-alerts.yml", "644"),
        ("LICENSE-MIT", "usr/share/doc/ktrail/copyright", "644"),
        ("LICENSE-APACHE", "usr/share/doc/ktrail/LICENSE-APACHE", "644"),
    ] {
        install(&root().join(from), to, mode)?;
    }

    Command::new(binary).arg("manuals").arg(manuals).env_remove("SUDO_UID").run()?;
    for file in fs::read_dir(manuals)? {
        let file = file?;
        let place = match &*file.file_name().to_string_lossy() {
            "ktrail.bash" => BASH_COMPLETION.into(),
            "ktrail.fish" => "usr/share/fish/vendor_completions.d/ktrail.fish".into(),
            "_ktrail" => "usr/share/zsh/vendor-completions/_ktrail".into(),
            page => format!("{MAN_PAGES}/{page}"),
        };
        install(&file.path(), &place, "644")?;
    }
    Command::new("gzip").arg("-9nr").arg(tree.join(MAN_PAGES)).run()?;

    let mut kilobytes = 0;
    for entry in WalkDir::new(tree) {
        kilobytes += entry?.metadata()?.len().div_ceil(1024);
    }
    let control = fs::read_to_string(root().join("packaging/control"))?;
    let control = format!("{control}Version: {VERSION}\nInstalled-Size: {kilobytes}\n");
    fs::write(tree.join("DEBIAN/control"), control)?;
    fs::write(tree.join("DEBIAN/conffiles"), format!("/{CONFIGURATION}\n"))?;
    fs::set_permissions(tree, fs::Permissions::from_mode(0o755))?;
    let package = folder.join(format!("ktrail_{VERSION}_amd64.deb"));
    Command::new("dpkg-deb")
        .args(["--root-owner-group", &format!("-Z{compression}"), "--build"])
        .args([tree, &package])
        .read()?;
    Ok(package)
}
