//! `--feature-gates`.

use outrigger_core::roles::Role;

use super::{Part, Usage, given::Given};

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Alpha,
    Stable,
}

/// Each gate's name, stage and default.
fn gates_of(role: Role) -> &'static [(&'static str, Stage, bool)] {
    match role {
        Role::Resizer => &[
            ("RecoverVolumeExpansionFailure", Stage::Stable, true),
            ("VolumeAttributesClass", Stage::Stable, true),
            ("AnnotateFsResize", Stage::Alpha, false),
        ],
        Role::Modifier => &[],
        Role::Snapshotter | Role::SnapshotController => {
            &[("CSIVolumeGroupSnapshot", Stage::Stable, false)]
        }
        Role::Provisioner => &[
            ("Topology", Stage::Stable, true),
            ("VolumeAttributesClass", Stage::Stable, true),
            ("CrossNamespaceVolumeDataSource", Stage::Alpha, false),
        ],
        Role::Attacher => &[("MutableCSINodeAllocatableCount", Stage::Stable, true)],
    }
}

/// Accepted with no effect. A Lease is always released when that is safe; the others come with the
/// libraries that the sidecars link or once linked, and changed nothing but their logs.
const INERT: &str = "ReleaseLeaderElectionOnExit HonorPVReclaimPolicy \
    AllAlpha AllBeta APIResponseCompression \
    APIServerIdentity APIServerTracing APIServingWithRoutine AggregatedDiscoveryRemoveBetaType \
    AllowParsingUserUIDFromCertAuth AllowUnsafeMalformedObjectDeletion \
    AnonymousAuthConfigurableEndpoints AuthorizeWithSelectors BtreeWatchCache \
    CBORServingAndStorage ComponentSLIs ConcurrentWatchObjectDecode ConsistentListFromCache \
    ConstrainedImpersonation CoordinatedLeaderElection DeclarativeValidation \
    DeclarativeValidationBeta DeclarativeValidationTakeover DetectCacheInconsistency KMSv1 \
    ListFromCacheSnapshot ManifestBasedAdmissionControlConfig MutatingAdmissionPolicy \
    NativeHistograms OpenAPIEnums RemoteRequestHeaderUID ResilientWatchCacheInitialization \
    RetryGenerateName SeparateCacheWatchRPC ShardedListAndWatch SizeBasedListCostEstimate \
    StorageVersionAPI StorageVersionHash StreamingCollectionEncodingToJSON \
    StreamingCollectionEncodingToProtobuf StrictCostEnforcementForVAP \
    StrictCostEnforcementForWebhooks StructuredAuthenticationConfiguration \
    StructuredAuthenticationConfigurationEgressSelector \
    StructuredAuthenticationConfigurationJWKSMetrics StructuredAuthorizationConfiguration \
    TokenRequestServiceAccountUIDValidation UnauthenticatedHTTP2DOSMitigation \
    UnknownVersionInteroperabilityProxy WatchCacheInitializationPostStartHook \
    WatchFromStorageWithoutResourceVersion WatchList \
    ContextualLogging LoggingAlphaOptions LoggingBetaOptions \
    AdmissionWebhookMatchConditions AggregatedDiscoveryEndpoint APIListChunking \
    APIPriorityAndFairness CustomResourceValidationExpressions EfficientWatchResumption \
    InPlacePodVerticalScaling KMSv2 KMSv2KDF OpenAPIV3 RemainingItemCount RemoveSelfLink \
    ServerSideApply ServerSideFieldValidation ValidatingAdmissionPolicy WatchBookmark \
    ZeroLimitedNominalConcurrencyShares";

impl Given<'_> {
    pub fn gate(&self, role: Role, name: &str) -> Result<bool, Usage> {
        let pairs = self.pairs::<bool, '='>(Part::Role(role), "feature-gates")?;
        let last = |name| pairs.iter().rfind(|(other, _)| other == name).map(|(_, on)| *on);
        let mut known = gates_of(role).iter().filter(|gate| gate.0 == name);
        Ok(known.any(|&(_, stage, default)| {
            last(name).or(last("AllAlpha").filter(|_| stage == Stage::Alpha)).unwrap_or(default)
        }))
    }

    pub fn refuse_unknown_gates(&self) -> Result<(), Usage> {
        let roles = self.parts.iter().filter_map(|part| part.role());
        let known: Vec<_> = roles.flat_map(gates_of).map(|gate| gate.0).collect();
        for part in self.owners("feature-gates") {
            for (name, _) in self.pairs::<bool, '='>(part, "feature-gates")? {
                if !known.iter().copied().chain(INERT.split(' ')).any(|gate| gate == name) {
                    let known = known.join(", ");
                    return Err(Usage(format!(
                        "--feature-gates: unknown gate {name}; choose from {known}"
                    )));
                }
            }
        }
        Ok(())
    }
}
