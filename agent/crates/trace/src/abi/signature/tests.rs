use super::*;

fn own_calls() -> impl Iterator<Item = &'static Signature> {
    Abi::ALL.into_iter().flat_map(|abi| abi.tables().unwrap().own_calls).copied().flatten()
}

#[test]
fn every_signature_is_that_of_a_real_call_and_is_listed_once() {
    for signature in own_calls().chain(CALLS) {
        let name = signature.name;
        assert!(
            Syscall::all_named().any(|call| std::ptr::eq(call.signature(), signature)),
            "{name}"
        );
        // The probes look no further for paths.
        assert!(!signature.args.iter().skip(4).any(|arg| arg.kind == ArgKind::Path), "{name}");
        let paths = signature.args.iter().filter(|arg| arg.kind == ArgKind::Path);
        assert!(paths.count() <= 2, "{name}");
    }
}

#[test]
fn a_call_has_the_same_traits_in_every_abi() {
    for own in own_calls() {
        if let Some(shared) = CALLS.iter().find(|shared| shared.name == own.name) {
            // i386's `mmap` takes its descriptor in a struct.
            let traits = |signature: &Signature| signature.traits | Traits::DESCRIPTOR;
            assert_eq!(traits(own), traits(shared), "{}", own.name);
        }
    }
}
