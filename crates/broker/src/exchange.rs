//! Sends one request to a site, with its secrets, for the proxy, `/fetch` and tools alike.

use std::error::Error;
use std::net::IpAddr;
use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::body::{Body as _, Bytes, Frame};
use hyper::header::{CONTENT_LENGTH, COOKIE, HOST, HeaderValue, TRANSFER_ENCODING};
use hyper::{Request, Response, StatusCode, Version};
use policy::Wire;
use policy::broker::seconds;
use records::Via;
use rustls::pki_types::ServerName;
use tokio::time::timeout;

use crate::decide::Target;
use crate::dial::{Dialer, Stream, authorization, refused_by};
use crate::headers;
use crate::inspection::HTTP2;
use crate::message::{Body, full};
use crate::pool::{Pool, SiteConnection};
use crate::record::Entry;
use crate::refusal::{Reason, ReasonExt, Refusal, unreachable};
use crate::secrets::is_credential_header;
use crate::upload::Upload;

/// For a request that its site says it has not acted on.
const MAX_REPEATS: usize = 3;

/// Where in a site a request goes.
pub struct Route<'a> {
    /// With the query.
    pub path: &'a str,
    /// As for [`Dialer::open`].
    pub asked: Option<IpAddr>,
    pub pool: &'a Pool,
}

impl Dialer {
    pub async fn send(
        &self,
        target: &Target,
        route: Route<'_>,
        mut request: Request<Body>,
        entry: &mut Entry,
    ) -> Result<Response<Body>, Refusal> {
        entry.permit(target);
        let held = (&self.rules.hosts, &self.machine.values);
        let scrubber = self
            .rules
            .secrets
            .prepare(held, (target, route.path), request.headers_mut(), entry)
            .await?;
        if let Some(findings) = entry.findings.clone() {
            request = request.map(|body| findings.watch(body));
        }
        if scrubber.is_some() || !target.is_whole {
            request = request.map(|body| body.map_frame(without_harmful_trailers).boxed());
        }
        // The record names a secret only if a verified site was given it.
        let secret = entry.decision.secret.take();
        let upstream = self.upstream(target, true).filter(|_| target.wire == Wire::Http);
        request.headers_mut().extend(upstream.and_then(authorization));

        let mut request = request.map(|body| Upload::new(body, &entry.traffic));
        let mut repeats = 0..MAX_REPEATS;
        let response = loop {
            let (connection, is_reused) = self.connection(target, &route, entry).await?;
            entry.decision.secret.clone_from(&secret);
            address(&mut request, (target, route.path), connection.is_http2(), upstream.is_some())?;
            let copy = request.body().is_end_stream().then(|| bodiless_copy(&request));
            entry.traffic.send_by(connection.outgoing.clone());
            let announcement = copy.is_none().then(|| entry.announcement()).flatten();
            entry.upload = Some(request.body().follow(announcement));
            match route.pool.send(connection, request).await {
                Ok(response) => break response,
                Err(mut error) => match error.take_message().filter(|_| is_reused) {
                    Some(unsent) => request = unsent,
                    None => {
                        let error = error.into_error();
                        match copy.filter(|_| was_not_processed(&error) && repeats.next().is_some())
                        {
                            Some(copy) => {
                                request = copy.map(|body| Upload::new(body, &entry.traffic))
                            }
                            None => return Err(failure(error, scrubber.is_some())),
                        }
                    }
                },
            }
        };
        if let Some(upstream) =
            upstream.filter(|_| response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED)
        {
            return Err(refused_by(upstream, response.status()));
        }
        let traffic = Arc::clone(&entry.traffic);
        let count = move |frame: &Frame<Bytes>| {
            traffic.note_received(frame.data_ref().map_or(0, Bytes::len))
        };
        let response = response.map(|body| body.inspect_frame(count).boxed());
        match scrubber {
            Some(scrubber) => scrubber.answer(response),
            None => Ok(response),
        }
    }

    /// With whether it has been used before.
    async fn connection(
        &self,
        target: &Target,
        Route { asked, pool, .. }: &Route<'_>,
        entry: &mut Entry,
    ) -> Result<(SiteConnection, bool), Refusal> {
        let has_only_http1 = pool.first_dial.lock().await;
        let turn =
            Some(has_only_http1).filter(|has_only_http1| pool.offers_http2 && !**has_only_http1);
        if let Some(connection) = pool.take(self, target).await {
            connection.address.into_iter().for_each(|address| self.note(address, target, entry));
            return Ok((connection, true));
        }
        // Its state is large, and most requests need none of it.
        let connection = Box::pin(self.new_connection(target, (*asked, pool), entry)).await?;
        pool.offer(&connection);
        turn.into_iter().for_each(|mut has_only_http1| *has_only_http1 = !connection.is_http2());
        Ok((connection, false))
    }

    async fn new_connection(
        &self,
        target: &Target,
        (asked, pool): (Option<IpAddr>, &Pool),
        entry: &mut Entry,
    ) -> Result<SiteConnection, Refusal> {
        let stream = self.open(target, asked, entry).await?;
        let stream = match target.wire {
            Wire::Tls => {
                self.verify(
                    target,
                    stream,
                    (pool.offers_http2, target.is_inspected && entry.decision.via != Via::Fetch),
                )
                .await?
            }
            _ => (stream, false),
        };
        SiteConnection::new(stream, self, target, entry).await.map_err(unreachable)
    }

    /// The only way in which the broker speaks TLS to a site. It also says whether that chose HTTP/2.
    async fn verify(
        &self,
        target: &Target,
        stream: Box<dyn Stream>,
        (offers_http2, is_inspecting): (bool, bool),
    ) -> Result<(Box<dyn Stream>, bool), Refusal> {
        let name = target.host.to_string().trim_matches(['[', ']']).to_owned();
        let name = ServerName::try_from(name).map_err(unreachable)?;
        let handshake = self.rules.tls(offers_http2)?.connect(name, stream);
        let done = timeout(seconds(self.rules.limits.connect_seconds), handshake).await;
        let done = done.map_err(|_| Reason::Timeout.because("the TLS handshake took too long"))?;
        let stream = done.map_err(|error| {
            let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
            let is_untrusted = matches!(cause, Some(rustls::Error::InvalidCertificate(_)));
            // Callers of `/fetch` know this failure as `unreachable`.
            let reason = if is_untrusted && is_inspecting {
                Reason::SiteCertificate
            } else {
                Reason::Unreachable
            };
            reason.because(format!("TLS failed: {error}"))
        })?;
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(HTTP2);
        Ok((Box::new(stream), is_http2))
    }
}

/// Gives a request the host that was judged, in the form of the connection's version of HTTP.
fn address(
    request: &mut Request<Upload>,
    (target, path): (&Target, &str),
    is_http2: bool,
    is_to_a_proxy: bool,
) -> Result<(), Refusal> {
    let authority = target.authority();
    let uri = match (is_http2, is_to_a_proxy) {
        (true, _) => format!("https://{authority}{path}"),
        (_, true) => format!("http://{authority}{path}"),
        _ => path.to_owned(),
    };
    *request.uri_mut() = uri.parse().map_err(|error| Reason::BadRequest.because(error))?;
    if is_http2 {
        request.headers_mut().remove(HOST);
        return Ok(());
    }
    request.headers_mut().insert(HOST, authority.try_into().map_err(unreachable)?);
    // Otherwise hyper would leave out the body of a `GET`.
    if !request.body().is_end_stream()
        && request.body().size_hint().exact().is_none()
        && !request.headers().contains_key(CONTENT_LENGTH)
    {
        request.headers_mut().insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    if request.version() == Version::HTTP_2 {
        *request.version_mut() = Version::HTTP_11;
        // HTTP/2 sends each cookie by itself, and HTTP/1 allows one such header.
        let cookies =
            Vec::from_iter(request.headers().get_all(COOKIE).iter().map(HeaderValue::as_bytes));
        let joined =
            HeaderValue::from_bytes(&cookies.join(&b"; "[..])).ok().filter(|all| !all.is_empty());
        request.headers_mut().extend(joined.map(|joined| (COOKIE, joined)));
    }
    Ok(())
}

/// Some servers add a request's trailers to its headers, which have been judged by then.
fn without_harmful_trailers(mut frame: Frame<Bytes>) -> Frame<Bytes> {
    if let Some(trailers) = frame.trailers_mut() {
        headers::remove_rerouting(trailers);
        headers::remove(trailers, |name| is_credential_header(name) || name == COOKIE);
    }
    frame
}

fn bodiless_copy(request: &Request<Upload>) -> Request<Body> {
    let mut copy = Request::new(full(""));
    (*copy.method_mut(), *copy.version_mut()) = (request.method().clone(), request.version());
    copy.headers_mut().clone_from(request.headers());
    copy
}

/// Whether the site has said, as in RFC 9113 §8.7, that it did not act on the request.
fn was_not_processed(error: &hyper::Error) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<h2::Error>());
    cause.is_some_and(|cause| {
        cause.is_remote()
            && (cause.reason() == Some(h2::Reason::REFUSED_STREAM)
                || cause.is_go_away() && cause.reason() == Some(h2::Reason::NO_ERROR))
    })
}

/// The cause of an error can hold a site's own text, such as that of a `GOAWAY`, which could quote a value.
fn failure(error: hyper::Error, has_secret: bool) -> Refusal {
    if was_not_processed(&error) {
        return Reason::Unreachable
            .because("the site did not take the request, so it is safe to send again");
    }
    if has_secret { Reason::Unreachable.because(error.to_string()) } else { unreachable(error) }
}
