//! The two messages of PostgreSQL's protocol that the tunnel writes itself: the startup message and
//! an error.

use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

/// The longest startup message that PostgreSQL accepts.
const MAX_STARTUP_BYTES: usize = 10_000;
/// The session settings that `sqlx` sends and libpq does not. The tunnel removes them.
const REMOVED_SETTINGS: [&[u8]; 3] = [b"DateStyle", b"TimeZone", b"extra_float_digits"];

/// Reads a client's startup message, and returns the message to forward to the server.
///
/// The client's application name must start with `secret`, which is removed. Returns `None` if it
/// does not, or if the message is malformed.
pub(crate) async fn read_and_rewrite(client: &mut TcpStream, secret: &str) -> Option<Vec<u8>> {
    let length = usize::try_from(client.read_u32().await.ok()?).ok()?;
    let mut body = vec![0; length.checked_sub(4).filter(|_| length <= MAX_STARTUP_BYTES)?];
    client.read_exact(&mut body).await.ok()?;
    let (version, parameters) = body.split_at_checked(4)?;

    let mut forwarded = version.to_vec();
    let mut has_secret = false;
    let mut texts = parameters.split(|byte| *byte == 0);
    while let Some(name) = texts.next().filter(|name| !name.is_empty()) {
        let mut value = texts.next()?;
        if name == b"application_name" {
            let (given, rest) = value.split_at_checked(secret.len())?;
            // Compare every byte, so that the time taken reveals nothing about the secret.
            has_secret = given.iter().zip(secret.bytes()).fold(0, |all, (a, b)| all | (a ^ b)) == 0;
            value = rest;
        }
        if !REMOVED_SETTINGS.contains(&name) {
            forwarded.extend([name, b"\0", value, b"\0"].concat());
        }
    }
    forwarded.push(0);
    has_secret.then(|| with_length(&forwarded))
}

/// Returns an `ErrorResponse` message that tells a client why the connection failed.
pub(crate) fn error_response(cause: &str) -> Vec<u8> {
    // 08001 is "the client is unable to establish the connection".
    let fields = format!("SFATAL\0VFATAL\0C08001\0M{}\0\0", cause.replace('\0', ""));
    [b"E".as_slice(), &with_length(fields.as_bytes())].concat()
}

/// Prefixes `body` with its length. As the protocol requires, the length counts its own four bytes.
fn with_length(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32 + 4).to_be_bytes(), body].concat()
}
