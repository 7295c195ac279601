//! A server without HTTP/2, such as `kubectl proxy`.

use std::time::Duration;

use http::Request;
use outrigger_kube::{Connection, Transport};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

/// Answers two requests with the connection's number and the request's head, and then hangs up.
async fn serve(number: usize, stream: TcpStream) -> std::io::Result<()> {
    let mut stream = BufReader::new(stream);
    for connection in ["keep-alive", "close"] {
        let mut body = format!("{number} ");
        while !body.ends_with("\r\n\r\n") && stream.read_line(&mut body).await? > 0 {}
        let head = format!("connection: {connection}\r\ncontent-length: {}", body.len());
        stream.write_all(format!("HTTP/1.1 200 OK\r\n{head}\r\n\r\n{body}").as_bytes()).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_connection_is_used_until_the_server_ends_it() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        for number in 0..3 {
            tokio::spawn(serve(number, listener.accept().await.unwrap().0));
        }
    });
    let master = Some(format!("http://{address}/prefix").parse().unwrap());
    let transport = Transport::new(&Connection { kubeconfig: None, master }).await.unwrap();
    for number in [0, 0, 1, 1, 2] {
        let request = Request::get("/api?a=b").body(Default::default()).unwrap();
        let echo = transport.fetch(request, Duration::from_secs(60)).await.unwrap();
        let echo = String::from_utf8(echo).unwrap();
        assert!(echo.starts_with(&format!("{number} GET /prefix/api?a=b HTTP/1.1\r\n")), "{echo}");
        assert!(echo.contains(&format!("host: {address}\r\n")), "{echo}");
    }
}
