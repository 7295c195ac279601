/// These requests hold secrets or mount flags, and must not be printable by accident.
const WITH_SECRETS: &str = "Expand Modify CreateVolume Delete Capacity Publish Unpublish \
    CreateSnapshot ListSnapshots CreateGroup Group";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let descriptors = protox::compile(["csi.proto", "modify.proto"], ["proto"])?;
    tonic_prost_build::configure()
        .build_client(false)
        .btree_map(".")
        .skip_debug(WITH_SECRETS.split(' ').map(|name| format!(".csi.v1.{name}Request")))
        .compile_fds(descriptors)?;
    Ok(())
}
