//! The two messages of PostgreSQL's protocol that the tunnel writes itself.

use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

/// PostgreSQL's own limit.
const MAX_STARTUP_BYTES: usize = 10_000;
/// The settings that `sqlx` sends and libpq does not.
const OVERRIDES: [&[u8]; 3] = [b"DateStyle", b"TimeZone", b"extra_float_digits"];

/// Reads a client's startup message, and returns the one to pass on. The client's application name
/// must start with `secret`, which is taken out.
pub(crate) async fn read(client: &mut TcpStream, secret: &str) -> Option<Vec<u8>> {
    let length = usize::try_from(client.read_u32().await.ok()?).ok()?;
    let mut body = vec![0; length.checked_sub(4).filter(|_| length <= MAX_STARTUP_BYTES)?];
    client.read_exact(&mut body).await.ok()?;
    let (version, parameters) = body.split_at_checked(4)?;

    let (mut passed, mut has_secret) = (version.to_vec(), false);
    let mut texts = parameters.split(|byte| *byte == 0);
    while let Some(name) = texts.next().filter(|name| !name.is_empty()) {
        let mut value = texts.next()?;
        if name == b"application_name" {
            let (given, rest) = value.split_at_checked(secret.len())?;
            // Every byte is compared, so that the time it takes tells nothing.
            has_secret = given.iter().zip(secret.bytes()).fold(0, |all, (a, b)| all | (a ^ b)) == 0;
            value = rest;
        }
        if !OVERRIDES.contains(&name) {
            passed.extend([name, b"\0", value, b"\0"].concat());
        }
    }
    passed.push(0);
    has_secret.then(|| with_length(&passed))
}

/// Returns the error message that tells a client why there is no connection.
pub(crate) fn refusal(cause: &str) -> Vec<u8> {
    // 08001 is "the client is unable to establish the connection".
    let fields = format!("SFATAL\0VFATAL\0C08001\0M{}\0\0", cause.replace('\0', ""));
    [b"E".as_slice(), &with_length(fields.as_bytes())].concat()
}

fn with_length(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32 + 4).to_be_bytes(), body].concat()
}
