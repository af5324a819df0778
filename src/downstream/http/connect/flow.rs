//! The steps of the account connection flow, in order.

use std::sync::Arc;

use axum::response::Response;
use http::{HeaderMap, HeaderValue, Method, header, request::Parts};
use url::Url;

use super::{
    error::ConnectFlowError,
    pages,
    pending::{FlowStage, PendingFlow, PendingFlows, create_flow_cookie},
};
use crate::{
    auth::{Caller, OidcLogin},
    downstream::http::{cookies::parse_cookies, paths::OAUTH_CALLBACK_PATH},
    gateway::{ConnectToken, Gateway},
    oauth::{Callback, OAuthClient},
};

const COOKIE_ATTRIBUTES: &str = "Path=/; Max-Age=900; HttpOnly; SameSite=Lax";

type StepResult = Result<Response, ConnectFlowError>;

pub struct ConnectFlow {
    gateway: Arc<Gateway>,
    pending: PendingFlows,
}

impl ConnectFlow {
    pub fn new(gateway: Arc<Gateway>) -> ConnectFlow {
        ConnectFlow { gateway, pending: PendingFlows::default() }
    }

    pub fn open_token(&self, sealed: &str) -> Result<ConnectToken, ConnectFlowError> {
        self.gateway.open_connect_token(sealed).ok_or(ConnectFlowError::InvalidLink)
    }

    /// The first step: the browser's user must prove to be the caller that `token` was issued to.
    pub async fn verify_caller(
        &self,
        token: ConnectToken,
        head: &Parts,
        form: &[u8],
    ) -> StepResult {
        if !token.is_key {
            self.start_oidc_login(token).await
        } else if head.method == Method::POST {
            self.verify_key(token, &head.headers, form).await
        } else {
            Ok(pages::render_key_form(&token, None))
        }
    }

    async fn start_oidc_login(&self, token: ConnectToken) -> StepResult {
        let config = self.gateway.snapshot().active_config.clone();
        let validator =
            config.auth.token_validator.as_ref().ok_or(ConnectFlowError::NoLongerConfigured)?;
        let login = OidcLogin::begin(validator, &self.redirect_uri())
            .await
            .map_err(ConnectFlowError::from_authorization_error)?;
        Ok(self.redirect_browser(token, FlowStage::VerifyingCaller(login.into())))
    }

    async fn verify_key(
        &self,
        token: ConnectToken,
        headers: &HeaderMap,
        form: &[u8],
    ) -> StepResult {
        // A form on another site could submit its author's key from this user's browser.
        let own_origin = Url::parse(&self.base_url())
            .map(|url| url.origin().ascii_serialization())
            .unwrap_or_default();
        if headers.get_all(header::ORIGIN).iter().any(|origin| *origin != own_origin) {
            return Err(ConnectFlowError::CrossOriginForm);
        }
        let fields = Callback::parse(&String::from_utf8_lossy(form));
        let credential = format!("Bearer {}", fields.get("key").unwrap_or_default().trim());
        let config = self.gateway.snapshot().active_config.clone();
        match config.auth.authenticate(Some(credential.as_bytes()), None).await {
            Ok(caller) if caller.id == token.caller => self.authorize_server(token, caller).await,
            _ => {
                let error = "That is not the key which this link was made for. \
                             If someone has sent you the link, close this page.";
                Ok(pages::render_key_form(&token, Some(error)))
            }
        }
    }

    /// The second step: sends the verified caller to the upstream's authorization server.
    async fn authorize_server(&self, token: ConnectToken, caller: Arc<Caller>) -> StepResult {
        let authorization = self
            .create_oauth_client(&token, &caller)?
            .begin_login(&self.redirect_uri())
            .await
            .map_err(ConnectFlowError::from_authorization_error)?;
        Ok(self.redirect_browser(token, FlowStage::AuthorizingServer(caller, authorization.into())))
    }

    /// Continues the flow when the browser returns from the authorization server of either step.
    pub async fn handle_callback(&self, headers: &HeaderMap, callback: &Callback) -> StepResult {
        let state = callback.get("state").unwrap_or_default();
        let PendingFlow { token, cookie, stage } =
            self.pending.take(state).ok_or(ConnectFlowError::UnknownState)?;
        if !parse_cookies(headers).any(|presented| presented == cookie) {
            return Err(ConnectFlowError::WrongBrowser);
        }
        match stage {
            FlowStage::VerifyingCaller(login) => {
                let caller = login
                    .finish(callback)
                    .await
                    .map_err(ConnectFlowError::from_authorization_error)?;
                if caller.id != token.caller {
                    return Err(ConnectFlowError::WrongCaller);
                }
                self.authorize_server(token, caller.into()).await
            }
            FlowStage::AuthorizingServer(caller, authorization) => {
                self.create_oauth_client(&token, &caller)?
                    .finish_login(*authorization, callback)
                    .await
                    .map_err(ConnectFlowError::from_authorization_error)?;
                self.gateway.activate_login(&token.server, &caller).await;
                Ok(pages::render_success_page(&token))
            }
        }
    }

    /// Stores the flow, and redirects to the authorization URL of `stage` with the flow's cookie.
    fn redirect_browser(&self, token: ConnectToken, stage: FlowStage) -> Response {
        let request = match &stage {
            FlowStage::VerifyingCaller(login) => &login.request,
            FlowStage::AuthorizingServer(_, authorization) => &authorization.request,
        };
        let is_https = self.base_url().starts_with("https:");
        let node_id = self.gateway.redis().map_or("", |redis| &redis.node_id);
        let cookie = create_flow_cookie(&request.state, node_id, is_https);
        let secure = if is_https { "; Secure" } else { "" };

        let mut response = pages::render_redirect_page();
        for (name, value) in [
            (header::LOCATION, request.url.to_string()),
            (header::SET_COOKIE, format!("{cookie}; {COOKIE_ATTRIBUTES}{secure}")),
        ] {
            if let Ok(value) = HeaderValue::try_from(value) {
                response.headers_mut().insert(name, value);
            }
        }
        self.pending.insert(request.state.clone(), PendingFlow { token, cookie, stage });
        response
    }

    fn create_oauth_client(
        &self,
        token: &ConnectToken,
        caller: &Arc<Caller>,
    ) -> Result<OAuthClient, ConnectFlowError> {
        let client = self.gateway.create_oauth_client(&token.server, caller);
        client.ok_or(ConnectFlowError::NoLongerConfigured)
    }

    fn base_url(&self) -> String {
        self.gateway.base_url().unwrap_or_default()
    }

    fn redirect_uri(&self) -> String {
        self.base_url() + OAUTH_CALLBACK_PATH
    }
}
