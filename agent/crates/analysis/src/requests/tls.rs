//! Tells the messages of TLS itself from requests, by their sizes, which the ciphers fix.

/// Whether a connection's first round and the client's next message are those of a handshake.
pub fn is_handshake(client_hello: u64, server_hello: u64, next: u64) -> bool {
    /// TLS 1.3's Finished with SHA-256 or SHA-384, alone or after a ChangeCipherSpec.
    const FINISHED: [u64; 4] = [58, 64, 74, 80];
    /// TLS 1.2's key exchange (X25519, P-256, P-384) with its Finished (ChaCha20, AES-GCM).
    const KEY_EXCHANGE: [u64; 6] = [85, 93, 118, 126, 150, 158];
    const CLIENT_HELLO: std::ops::Range<u64> = 130..4096;
    /// The server's answer has a certificate, unless TLS 1.3 resumes a session.
    const RESUMED: u64 = 200;
    const WITH_CERTIFICATE: u64 = 500;
    CLIENT_HELLO.contains(&client_hello)
        && (server_hello >= RESUMED && FINISHED.contains(&next)
            || server_hello >= WITH_CERTIFICATE && KEY_EXCHANGE.contains(&next))
}

/// Whether it has the size of an alert such as close_notify, in TLS 1.2 or 1.3.
pub fn is_alert(bytes: u64) -> bool {
    matches!(bytes, 23 | 24 | 31)
}
