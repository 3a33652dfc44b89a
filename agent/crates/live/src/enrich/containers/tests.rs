//! The layouts of Kubernetes and of runtimes without root. `cargo xtask system` tries real runtimes.

use std::fs;

use super::*;

const UUID: &str = "0f3c9d1e-5a7b-4c2d-8e6f-1a2b3c4d5e6f";

/// Fills in the ids, and `pod_UID` as systemd has it.
fn filled(text: &str) -> String {
    let text =
        text.replace("pod_UID", &format!("pod{}", UUID.replace('-', "_"))).replace("UID", UUID);
    text.replace("ID", &"ab12".repeat(16)).replace("OTHER", &"cd34".repeat(16))
}

fn container(path: &str, files: &[(&str, &str)]) -> Option<Container> {
    let root = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let file = root.path().join(filled(name));
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, filled(text)).unwrap();
    }
    of_cgroup(root.path(), &filled(path)).map(|found| found.container)
}

#[track_caller]
fn assert_named(path: &str, files: &[(&str, &str)], name: &str) {
    assert_eq!(container(path, files).unwrap().to_string(), name);
}

#[test]
fn a_pods_container_is_named_by_its_runtime_or_the_kubelet_or_else_by_its_ids() {
    let by_systemd = "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod_UID.slice";
    let paths = [
        format!("{by_systemd}/cri-containerd-ID.scope"),
        format!("{by_systemd}/crio-ID.scope/container"),
        "/kubepods/besteffort/podUID/ID".into(),
        "/system.slice/containerd.service/kubepods-pod_UID.slice:cri-containerd:ID".into(),
    ];
    let containerd = r#"{"annotations": {"io.kubernetes.cri.container-name": "app",
        "io.kubernetes.cri.sandbox-namespace": "shop", "io.kubernetes.cri.sandbox-name": "web-1"}}"#;
    let labels = r#"{"io.kubernetes.container.name": "app",
        "io.kubernetes.pod.namespace": "shop", "io.kubernetes.pod.name": "web-1"}"#;
    let (crio, docker) = (
        format!(r#"{{"annotations": {labels}}}"#),
        format!(r#"{{"Name": "/k8s_app_web-1", "Config": {{"Labels": {labels}}}}}"#),
    );
    for path in &paths {
        for file in [
            ("run/containerd/io.containerd.runtime.v2.task/k8s.io/ID/config.json", containerd),
            ("var/lib/containers/storage/overlay-containers/ID/userdata/config.json", &crio),
            ("var/lib/docker/containers/ID/config.v2.json", &docker),
            ("var/log/containers/web-1_shop_app-ID.log", ""),
        ] {
            assert_named(path, &[file], "shop/web-1/app");
        }
        assert_named(path, &[("var/log/pods/shop_web-1_UID/app", "")], "shop/web-1/ab12ab12ab12");
        assert_named(path, &[], "0f3c9d1e/ab12ab12ab12");
    }
    assert_eq!(
        container(&paths[1], &[]).unwrap().cgroup.text(),
        filled(&format!("{by_systemd}/crio-ID.scope"))
    );
}

#[test]
fn files_are_found_in_a_users_home_and_in_a_moved_folder() {
    let session = "/user.slice/user-1000.slice/user@1000.service/user.slice";
    let users = ("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1000:1000::/srv/app:/bin/sh\n");
    let list = r#"[{"id": "OTHER", "names": ["wrong"]}, {"id": "ID", "names": ["web"]}]"#;
    let podman = (
        "srv/app/.local/share/containers/storage/overlay-containers/volatile-containers.json",
        list,
    );
    assert_named(&format!("{session}/libpod-ID.scope/container"), &[users, podman], "web");
    let moved = [
        ("etc/docker/daemon.json", r#"{"data-root": "/data/docker"}"#),
        ("data/docker/containers/ID/config.v2.json", r#"{"Name": "/web"}"#),
    ];
    assert_named("/docker/ID", &moved, "web");
    // Docker in Docker leaves the inner container's files out of sight.
    assert_named("/docker/ID/docker/OTHER", &moved, "web");
    assert_named("/docker/ID", &[(moved[1].0, "{\"Name\": "), moved[0]], "ab12ab12ab12");
}

#[test]
fn monitors_services_and_virtual_machines_are_no_containers() {
    for path in [
        "/",
        "/system.slice/docker.service",
        "/machine.slice/libpod-conmon-ID.scope",
        "/kubepods.slice/kubepods-pod_UID.slice/crio-conmon-ID.scope",
        "/kubepods.slice/kubepods-pod_UID.slice",
        r"/machine.slice/machine-qemu\x2d1\x2ddb.scope/libvirt",
    ] {
        assert_eq!(container(path, &[]), None, "{path}");
    }
    assert_named(r"/machine.slice/machine-my\x2ddb.scope/payload", &[], "my-db");
    assert_named("/lxc.payload.db/system.slice/cron.service", &[], "db");
}
