//! Finds the control plane's programs, or installs pinned builds of them from conda-forge.

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use rattler_conda_types::{Channel, ChannelConfig, Subdir};
use ureq::tls::{RootCerts, TlsConfig};

struct Package {
    file: &'static str,
    sha256: &'static str,
}

const ETCD: Package = Package {
    file: "etcd-3.4.16-ha8f183a_0.tar.bz2",
    sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
};
const KUBERNETES: Package = Package {
    file: "kubernetes-server-1.34.3-h6950dcc_0.conda",
    sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
};

/// Looks in `KUBEBUILDER_ASSETS`, on PATH and in the cache, and fills the cache if need be.
pub fn locate(program: &str) -> Result<PathBuf> {
    let folders = ["KUBEBUILDER_ASSETS", "PATH"].map(|name| env::var_os(name).unwrap_or_default());
    let mut candidates =
        folders.iter().flat_map(env::split_paths).map(|folder| folder.join(program));
    if let Some(found) = candidates.find(|path| path.is_file()) {
        return Ok(found);
    }
    let package = if program == "etcd" { ETCD } else { KUBERNETES };
    let installed = package.install().with_context(|| {
        format!("cannot install {program}; put it on PATH or in the folder KUBEBUILDER_ASSETS")
    })?;
    Ok(installed.join("bin").join(program))
}

impl Package {
    fn install(&self) -> Result<PathBuf> {
        ensure!(
            cfg!(all(target_os = "linux", target_arch = "x86_64")),
            "builds are pinned only for x86-64 Linux"
        );
        let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
        let cache =
            cache.or(env::home_dir().map(|home| home.join(".cache"))).context("no home folder")?;
        let cache = cache.join("outrigger");
        fs::create_dir_all(&cache)?;
        // Several test processes may get here at once.
        let guard = File::create(cache.join("lock"))?;
        guard.lock()?;
        let (installed, partial) = (cache.join(self.file), cache.join("partial"));
        if !installed.exists() {
            eprintln!("Installing {} into {}", self.file, cache.display());
            _ = fs::remove_dir_all(&partial);
            fs::create_dir(&partial)?;
            self.unpack(&partial)?;
            fs::rename(partial.join("files"), &installed)?;
            fs::remove_dir_all(&partial)?;
        }
        Ok(installed)
    }

    fn unpack(&self, folder: &Path) -> Result<()> {
        let channel =
            Channel::from_name("conda-forge", &ChannelConfig::default_with_root_dir(folder.into()));
        let url = channel.platform_url(Subdir::Linux64).join(self.file)?;
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(crate::crypto());
        let agent = ureq::Agent::config_builder().tls_config(tls.build()).build().new_agent();
        let archive = folder.join(self.file);
        let mut body = agent.get(url.as_str()).call()?.into_body().into_reader();
        std::io::copy(&mut body, &mut File::create(&archive)?)?;
        let unpacked = rattler_package_streaming::fs::extract(&archive, &folder.join("files"))?;
        let sha256: String = unpacked.sha256.iter().map(|byte| format!("{byte:02x}")).collect();
        ensure!(
            sha256 == self.sha256,
            "{} has the checksum {sha256}, not the pinned one",
            self.file
        );
        Ok(())
    }
}
