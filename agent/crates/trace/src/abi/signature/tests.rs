use std::fs;

use super::*;

#[test]
fn every_signature_is_that_of_a_real_call_and_is_listed_once() {
    let own = Abi::ALL.map(|abi| abi.tables().unwrap().own_calls);
    for signature in own.into_iter().flatten().chain(CALLS) {
        let name = signature.name;
        assert!(
            Syscall::all_named().any(|call| std::ptr::eq(call.signature(), signature)),
            "{name}"
        );
        // The probes look no further for paths.
        assert!(!signature.args.iter().skip(4).any(|arg| arg.kind == ArgKind::Path), "{name}");
    }
}

#[test]
fn a_call_has_the_same_traits_in_every_abi() {
    for own in Abi::ALL.into_iter().flat_map(|abi| abi.tables().unwrap().own_calls) {
        if let Some(shared) = CALLS.iter().find(|shared| shared.name == own.name) {
            // i386's `mmap` takes its descriptor in a struct.
            let traits = |signature: &Signature| signature.traits | Traits::DESCRIPTOR;
            assert_eq!(traits(own), traits(shared), "{}", own.name);
        }
    }
}

#[test]
#[ignore = "needs tracefs, which the VM has"]
fn each_call_has_the_arguments_that_the_kernel_says() {
    // Releases rename arguments now and then, and the table follows this one.
    let has_our_names =
        fs::read_to_string("/proc/sys/kernel/osrelease").unwrap().starts_with("6.12.");
    let mut compared = 0;
    for call in Syscall::all_named().filter(|call| call.abi == Abi::X86_64) {
        let path = format!("/sys/kernel/tracing/events/syscalls/sys_enter_{call}/format");
        let Ok(format) = fs::read_to_string(path) else { continue };
        let fields = format.lines().skip_while(|line| !line.contains("__syscall_nr")).skip(1);
        let fields: Vec<_> = fields
            .filter_map(|line| line.split_once("field:")?.1.split_once(';')?.0.rsplit_once(' '))
            .collect();
        let args = call.signature().args;
        assert_eq!(args.len(), fields.len(), "{call}");
        for (arg, (c_type, name)) in args.iter().zip(fields).filter(|_| has_our_names) {
            assert_eq!(arg.name, name, "{call}");
            if let ArgKind::Pointer(direction) = arg.kind {
                assert!(
                    direction == ArgDirection::In || !c_type.contains("const"),
                    "{call}: {name}"
                );
            }
        }
        compared += 1;
    }
    assert!(compared > 300);
}
