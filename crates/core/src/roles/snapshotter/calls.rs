//! The call that a content and its class ask for.

use super::{Options, Purpose, is_leaving};
use crate::{
    csi::{Call, Method, Operation, Parameters},
    engine::{Context, Plan, Reason},
    roles::template::{RESERVED, Tokens, unique_name, unreserved},
    views::{
        Key,
        snapshot::{ContentSource, Form, SnapshotClass, SnapshotContent},
    },
};

/// What the reserved parameters of a class can name a Secret for.
const SECRETS: [&str; 4] =
    ["snapshotter", "snapshotter-list", "group-snapshotter", "group-snapshotter-get"];

/// Why no call can be made until an object changes.
pub struct Refusal(pub Reason, pub String);

impl Refusal {
    pub fn invalid(cause: impl Into<String>) -> Self {
        Self(Reason::Invalid, cause.into())
    }
}

pub type Prepared = Result<Call, Refusal>;

pub fn purpose(call: &Call) -> Purpose {
    match call.method() {
        Method::CreateSnapshot | Method::CreateGroupSnapshot => Purpose::Create,
        Method::DeleteSnapshot | Method::DeleteGroupSnapshot => Purpose::Delete,
        _ => Purpose::Look,
    }
}

pub fn create(
    options: &Options,
    content: &SnapshotContent,
    volumes: &[String],
    cx: &mut Context,
) -> Plan<Prepared> {
    let (form, names) = (content.form, content.form.names());
    Ok(class(content, cx)?.and_then(|class| {
        let unset = |field: &str| Refusal::invalid(format!("spec.{field} is not set"));
        let class = class.ok_or_else(|| unset(names.class_field))?;
        let uid = content.snapshot_uid.as_ref();
        let uid = uid.ok_or_else(|| unset(&format!("{}.uid", names.ref_field)))?;
        let name = match form {
            Form::Single => unique_name(&options.name_prefix, uid, options.uuid_length),
            Form::Group => unique_name(&options.group_name_prefix, uid, options.group_uuid_length),
        };
        let parameters = parameters(options, content, class)?;
        let operation = match form {
            Form::Single => {
                Operation::CreateSnapshot { name, volume: volumes.concat(), parameters }
            }
            Form::Group => {
                Operation::CreateGroupSnapshot { name, volumes: volumes.into(), parameters }
            }
        };
        prepare(options, operation, content.secret.clone())
    }))
}

pub fn look(
    options: &Options,
    content: &SnapshotContent,
    handle: &str,
    cx: &mut Context,
) -> Plan<Prepared> {
    let (form, handle) = (content.form, handle.to_owned());
    let operation = match form {
        Form::Single => Operation::ListSnapshots { snapshot: handle },
        Form::Group => Operation::GetGroupSnapshot { group: handle, snapshots: members(content) },
    };
    if !content.is_pre_provisioned() {
        return Ok(prepare(options, operation, content.secret.clone()));
    }
    let call = class(content, cx)?.and_then(|class| {
        let token = format!("{}content.name", form.names().stem);
        let tokens = Tokens { anywhere: &[(&token, content.meta.key.name())], in_name: &|_| None };
        let purpose = form.pick("snapshotter-list", "group-snapshotter-get");
        let secret = class.map_or(Ok(None), |class| tokens.secret(&class.parameters, purpose));
        prepare(options, operation.clone(), secret)
    });
    Ok(match call {
        // A deletion needs no class.
        Err(_) if is_leaving(content) => prepare(options, operation, content.secret.clone()),
        call => call,
    })
}

pub fn delete(options: &Options, content: &SnapshotContent, handle: &str) -> Prepared {
    let handle = handle.to_owned();
    let operation = match content.form {
        Form::Single => Operation::DeleteSnapshot { snapshot: handle },
        Form::Group => {
            Operation::DeleteGroupSnapshot { group: handle, snapshots: members(content) }
        }
    };
    prepare(options, operation, content.secret.clone())
}

fn prepare(
    options: &Options,
    operation: Operation,
    secret: Result<Option<Key>, String>,
) -> Prepared {
    let secret = secret.map_err(Refusal::invalid)?;
    Ok(options.tuning.call(operation, secret, false))
}

/// The class, if the content names one.
fn class<'a>(
    content: &SnapshotContent,
    cx: &mut Context<'a>,
) -> Plan<Result<Option<&'a SnapshotClass>, Refusal>> {
    let Some(key) = &content.class else { return Ok(Ok(None)) };
    let fault = match content.form.get::<SnapshotClass>(cx, key)? {
        Some(class) if class.driver == content.driver => return Ok(Ok(Some(class))),
        Some(class) => format!("is for the driver {}", class.driver),
        None => "does not exist".into(),
    };
    cx.confirm(content.form.names().class, key)?;
    Ok(Err(Refusal(Reason::Class, format!("the class {key} {fault}"))))
}

fn parameters(
    options: &Options,
    content: &SnapshotContent,
    class: &SnapshotClass,
) -> Result<Parameters, Refusal> {
    let is_known = |key: &str| {
        let purpose = key.strip_suffix("-secret-name").or(key.strip_suffix("-secret-namespace"));
        // Upstream marks a content before it finds an unknown key, and only a call can clear that.
        is_leaving(content) || purpose.is_some_and(|purpose| SECRETS.contains(&purpose))
    };
    let mut parameters = unreserved(&class.parameters, is_known).map_err(|key| {
        Refusal::invalid(format!("the class {} has the unknown parameter {key}", class.meta.key))
    })?;
    if options.extra_metadata {
        let stem = content.form.names().stem;
        let metadata = [
            ("/name", content.snapshot.name()),
            ("/namespace", content.snapshot.namespace().unwrap_or_default()),
            ("content/name", content.meta.key.name()),
        ];
        parameters
            .extend(metadata.map(|(key, value)| ([RESERVED, stem, key].concat(), value.into())));
    }
    Ok(parameters)
}

/// The handles of a group's snapshots.
fn members(content: &SnapshotContent) -> Vec<String> {
    match &content.source {
        Some(ContentSource::Existing { members, .. }) if content.status.members.is_empty() => {
            members.clone()
        }
        _ => content.status.members.iter().map(|member| member.snapshot_handle.clone()).collect(),
    }
}
