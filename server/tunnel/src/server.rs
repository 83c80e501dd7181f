//! Connects to the real PostgreSQL server, with or without TLS.

use std::io;
use std::path::PathBuf;

use rustls::pki_types::ServerName;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;
use url::Url;

use crate::tls::TlsSettings;

/// PostgreSQL's `SSLRequest` message: a length of 8, and then the code that asks for TLS.
const TLS_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];

/// A connection over TCP, TLS or a Unix socket.
pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

type Connection = BufReader<Box<dyn Stream>>;

/// The address and TLS settings of a PostgreSQL server.
pub(crate) struct Server {
    /// The path of the server's Unix socket. If it is set, `address` is not used.
    socket: Option<PathBuf>,
    /// The name that the server's certificate must have.
    host: String,
    address: (String, u16),
    tls: TlsSettings,
}

/// Whether one connection attempt uses TLS.
#[derive(Clone, Copy, PartialEq)]
enum Encryption {
    Off,
    IfOffered,
    Required,
}

/// Returns the folder of the server's Unix socket, if `options` name one.
pub(crate) fn socket_folder(options: &PgConnectOptions) -> Option<PathBuf> {
    let host = Some(options.get_host()).filter(|host| host.starts_with('/'));
    options.get_socket().cloned().or_else(|| host.map(PathBuf::from))
}

fn unreachable_message(error: io::Error) -> String {
    format!("the server cannot be reached: {error}")
}

impl Server {
    pub fn new(url: &Url, options: &PgConnectOptions, tls: TlsSettings) -> Self {
        let (host, port) = (options.get_host().trim_matches(['[', ']']), options.get_port());
        let given = url.query_pairs().filter(|(name, _)| name == "hostaddr").last();
        let address = given.map(|(_, address)| address.into_owned());
        let address = address.or_else(|| std::env::var("PGHOSTADDR").ok());
        let folder = socket_folder(options).filter(|_| address.is_none());
        Self {
            socket: folder.map(|folder| folder.join(format!(".s.PGSQL.{port}"))),
            host: host.to_owned(),
            address: (address.unwrap_or_else(|| host.to_owned()), port),
            tls,
        }
    }

    /// Opens a connection and sends the `startup` message. Returns the connection with the server's
    /// answer still unread.
    pub async fn connect(&self, startup: &[u8]) -> Result<Connection, String> {
        let (first, second) = match self.tls.mode {
            _ if self.socket.is_some() => (Encryption::Off, None),
            PgSslMode::Disable => (Encryption::Off, None),
            PgSslMode::Allow => (Encryption::Off, Some(Encryption::Required)),
            PgSslMode::Prefer => (Encryption::IfOffered, Some(Encryption::Off)),
            PgSslMode::Require | PgSslMode::VerifyCa | PgSslMode::VerifyFull => {
                (Encryption::Required, None)
            }
        };
        let (connection, is_refused) = self.try_connect(first, startup).await?;
        // The server's rules may accept this user only with TLS, or only without, so try the other
        // way.
        if let Some(second) = second.filter(|_| is_refused)
            && let Ok((other, false)) = self.try_connect(second, startup).await
        {
            return Ok(other);
        }
        Ok(connection)
    }

    /// Makes one connection attempt. Returns the connection, and whether the server's first answer
    /// is an error.
    async fn try_connect(
        &self,
        encryption: Encryption,
        startup: &[u8],
    ) -> Result<(Connection, bool), String> {
        let mut connection = BufReader::new(self.open_stream(encryption).await?);
        connection.write_all(startup).await.map_err(unreachable_message)?;
        connection.flush().await.map_err(unreachable_message)?;
        let is_refused =
            connection.fill_buf().await.map_err(unreachable_message)?.first() == Some(&b'E');
        Ok((connection, is_refused))
    }

    /// Opens a stream to the server, and negotiates TLS as `encryption` says.
    async fn open_stream(&self, encryption: Encryption) -> Result<Box<dyn Stream>, String> {
        if let Some(path) = &self.socket {
            return Ok(Box::new(UnixStream::connect(path).await.map_err(unreachable_message)?));
        }
        let mut stream = TcpStream::connect(&self.address).await.map_err(unreachable_message)?;
        stream.set_nodelay(true).map_err(unreachable_message)?;
        if encryption == Encryption::Off {
            return Ok(Box::new(stream));
        }
        stream.write_all(&TLS_REQUEST).await.map_err(unreachable_message)?;
        match stream.read_u8().await.map_err(unreachable_message)? {
            b'S' => {}
            b'N' if encryption == Encryption::IfOffered => return Ok(Box::new(stream)),
            _ => return Err("the server does not offer TLS, and `sslmode` requires it".to_owned()),
        }
        // The files are read for each connection, so that a renewed certificate needs no restart.
        let settings = self.tls.clone();
        let config = tokio::task::spawn_blocking(move || settings.client_config());
        let config = config.await.map_err(|error| error.to_string())??;
        let name = ServerName::try_from(self.host.clone()).map_err(|error| error.to_string())?;
        match TlsConnector::from(config).connect(name, stream).await {
            Ok(stream) => Ok(Box::new(stream)),
            Err(error) => Err(format!("TLS failed: {error}")),
        }
    }
}
