fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let descriptors = protox::compile(["csi.proto", "modify.proto"], ["proto"])?;
    tonic_prost_build::configure()
        .build_client(false)
        .btree_map(".")
        // These hold secrets or mount flags, and must not be printable by accident.
        .skip_debug([".csi.v1.ExpandRequest", ".csi.v1.ModifyRequest"])
        .compile_fds(descriptors)?;
    Ok(())
}
