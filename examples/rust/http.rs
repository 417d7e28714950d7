//! An HTTP server on port 8080 with hyper, attached to the daemon. Only the listener's type differs
//! from one on the kernel.
//!
//! ```sh
//! fastsock up
//! FASTSOCK_HOST=b http &
//! fastsock run -- curl http://198.18.0.2:8080/world
//! ```

use std::convert::Infallible;

use fastsock::tokio::TcpListener;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let listener = TcpListener::bind("[::]:8080").await?;
    loop {
        let (stream, _) = listener.accept().await?;
        tokio::spawn(
            http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(greet)),
        );
    }
}

async fn greet<Body>(request: Request<Body>) -> Result<Response<String>, Infallible> {
    Ok(Response::new(format!("hello, {}\n", request.uri().path().trim_start_matches('/'))))
}
