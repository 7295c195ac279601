//! Where the API server is, and who we are to it.

use std::{
    error::Error,
    path::{Path, PathBuf},
};

use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

/// The flags that say how to reach the cluster. With neither, the pod's service account is used.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Connection {
    pub kubeconfig: Option<PathBuf>,
    /// Overrides the server's URL.
    pub master: Option<http::Uri>,
}

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error(
        "cannot use the pod's service account ({0}); outside a cluster, pass --kubeconfig=FILE"
    )]
    InCluster(String),
    #[error("cannot use the kubeconfig {0:?}: {1}; {2}")]
    Kubeconfig(PathBuf, String, &'static str),
    #[error("the API server's address is {0}; give it as https://HOST:PORT")]
    Address(http::Uri),
    #[error(
        "cannot use the credentials for the API server: {0}; check the kubeconfig's user and cluster entries"
    )]
    Credentials(String),
}

impl Connection {
    pub(crate) async fn load(&self) -> Result<Config, ConfigError> {
        let mut config = match (&self.kubeconfig, &self.master) {
            (Some(path), _) => from_file(path).await.map_err(|error| explain(path, &error))?,
            (None, Some(master)) => Config::new(master.clone()),
            (None, None) => Config::incluster().map_err(|e| ConfigError::InCluster(causes(&e)))?,
        };
        config.cluster_url = self.master.clone().unwrap_or(config.cluster_url);
        match config.cluster_url.scheme_str() {
            Some("http" | "https") => Ok(config),
            _ => Err(ConfigError::Address(config.cluster_url)),
        }
    }
}

async fn from_file(path: &PathBuf) -> Result<Config, KubeconfigError> {
    Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &KubeConfigOptions::default())
        .await
}

/// The file that is named, else those in `KUBECONFIG`, else the home folder's, else the pod's.
pub(crate) async fn like_kubectl(
    path: Option<&Path>,
    context: Option<String>,
) -> Result<Config, ConfigError> {
    let usual = std::env::var_os("KUBECONFIG").unwrap_or("~/.kube/config".into());
    let failed = |error| explain(path.unwrap_or(Path::new(&usual)), &error);
    let file = match path.map_or_else(Kubeconfig::read, Kubeconfig::read_from) {
        Err(error) if path.is_none() && context.is_none() => {
            return Config::incluster().map_err(|_| failed(error));
        }
        file => file.map_err(failed)?,
    };
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    Config::from_custom_kubeconfig(file, &options).await.map_err(failed)
}

fn explain(path: &Path, error: &KubeconfigError) -> ConfigError {
    use KubeconfigError::*;
    let (cause, fix) = match error {
        ReadConfig(error, _) => (error.to_string(), "point --kubeconfig at a readable file"),
        // The parser's own message quotes the file, which holds credentials.
        Parse(error) => {
            let line = error.location().map(|at| format!(" at line {}", at.line()));
            (
                format!("it is not a valid kubeconfig{}", line.unwrap_or_default()),
                "correct the YAML",
            )
        }
        CurrentContextNotSet | LoadContext(_) => {
            (causes(error), "choose a context with `kubectl config use-context`")
        }
        _ => (causes(error), "correct that entry"),
    };
    ConfigError::Kubeconfig(path.into(), cause, fix)
}

/// An error and all that led to it, on one line.
pub(crate) fn causes(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(error.source(), |error| (*error).source()).map(ToString::to_string).fold(
        error.to_string(),
        |text, cause| {
            if text.contains(&cause) { text } else { format!("{text}: {cause}") }
        },
    )
}
