//! Lays out the Debian package, from `packaging/` and from what the binary says of itself.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use walkdir::WalkDir;

use crate::{
    arch::Arch,
    shell::{Run, root},
};

const VERSION: &str = env!("CARGO_PKG_VERSION");
pub const UNIT: &str = "lib/systemd/system/ktrail.service";
pub const CONFIGURATION: &str = "etc/default/ktrail";
pub const MAN_PAGES: &str = "usr/share/man/man1";
pub const BASH_COMPLETION: &str = "usr/share/bash-completion/completions/ktrail";

const DOCUMENTS: &str = "usr/share/doc/ktrail";

pub struct Package<'a> {
    pub binary: &'a Path,
    pub arch: Arch,
    /// A ktrail that runs on this machine.
    pub manuals_from: &'a Path,
    /// Follows the version.
    pub suffix: &'a str,
    pub compression: &'a str,
}

/// Returns the package, which is in `folder`.
pub fn build(package: &Package, folder: &Path) -> Result<PathBuf> {
    let &Package { binary, arch, manuals_from, suffix, compression } = package;
    let (version, arch) = (format!("{VERSION}{suffix}"), arch.debian_name());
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
        ("packaging/postrm", "DEBIAN/postrm", "755"),
        ("packaging/lintian-overrides", "usr/share/lintian/overrides/ktrail", "644"),
        ("packaging/prometheus/ktrail-alerts.yml", "usr/share/ktrail/ktrail-alerts.yml", "644"),
        ("CHANGELOG.md", &format!("{DOCUMENTS}/NEWS"), "644"),
    ] {
        install(&root().join(from), to, mode)?;
    }

    Command::new(manuals_from).arg("manuals").arg(manuals).env_remove("SUDO_UID").run()?;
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
    let (documents, read) = (tree.join(DOCUMENTS), |name| fs::read_to_string(root().join(name)));
    let changelog = read("packaging/changelog")?.replace("VERSION", &version);
    fs::write(documents.join("changelog"), changelog)?;
    Command::new("gzip").arg("-9nr").args([&tree.join(MAN_PAGES), &documents]).run()?;
    fs::write(documents.join("copyright"), read("packaging/copyright")? + &read("LICENSE-MIT")?)?;

    let mut kilobytes = 0;
    for entry in WalkDir::new(tree) {
        kilobytes += entry?.metadata()?.len().div_ceil(1024);
    }
    let control = read("packaging/control")?
        + &format!("Architecture: {arch}\nVersion: {version}\nInstalled-Size: {kilobytes}\n");
    fs::write(tree.join("DEBIAN/control"), control)?;
    fs::write(tree.join("DEBIAN/conffiles"), format!("/{CONFIGURATION}\n"))?;
    fs::set_permissions(tree, fs::Permissions::from_mode(0o755))?;
    let package = folder.join(format!("ktrail_{version}_{arch}.deb"));
    Command::new("dpkg-deb")
        .args(["--root-owner-group", &format!("-Z{compression}"), "--build"])
        .args([tree, &package])
        .read()?;
    Ok(package)
}
