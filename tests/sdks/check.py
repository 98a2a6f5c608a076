"""Asks each sender's own Python SDK whether it accepts a delivery.

Prints `ready` once the SDKs are loaded, so that the caller can sign afterwards:
Paddle allows only 5 s. Then reads a JSON array of deliveries from stdin and prints
an array of verdicts: true, false (signature refused) or null (no SDK here).
Any other failure is a crash, so that it cannot pass for a refusal.
"""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

from Adyen.util import is_valid_hmac_notification, is_valid_hmac_payload
from gocardless_pro import webhooks as gocardless_webhooks
from gocardless_pro.errors import InvalidSignatureError
from hubspot.exceptions import InvalidSignatureTimestampError
from hubspot.utils.signature import Signature as HubSpotSignature
from linebot.v3.webhook import SignatureValidator as LineValidator
from mailgun.security import SecurityGuard
from mollie.utils.webhooks import InvalidSignatureException
from mollie.utils.webhooks import SignatureValidator as MollieValidator
from openai import InvalidWebhookSignatureError, OpenAI
from paddle_billing.Notifications import Secret, Verifier
from polar import webhooks as polar_webhooks
from pyrx_synapse import verify_webhook
from razorpay import Client as RazorpayClient
from razorpay.errors import SignatureVerificationError as RazorpaySignatureError
from sendgrid.helpers.eventwebhook import EventWebhook
from shopify_app import ShopifyApp
from slack_sdk.signature import SignatureVerifier
from square.utils.webhooks_helper import verify_signature
from standardwebhooks import Webhook, WebhookVerificationError
from stripe import SignatureVerificationError as StripeSignatureError
from stripe import Webhook as StripeWebhook
from stripe import WebhookSignature
from twilio.request_validator import RequestValidator, get_signature_algorithm
from workos import WorkOSClient

# These clients load lazily, which must not happen after `ready`. Verifying needs no API key.
OPENAI = OpenAI(api_key="unused").webhooks
WORKOS = WorkOSClient(api_key="unused", client_id="unused").webhooks


@dataclass(frozen=True)
class Delivery:
    sender: str
    secret: str
    url: str
    headers: dict[str, str]
    body: str


class Form(dict[str, list[str]]):
    """Twilio's SDK sees a repeated field only through `getlist`."""

    def getlist(self, name: str) -> list[str]:
        return self[name]


def passes(verify: Callable[[], object], refusal: type[Exception], *messages: str) -> bool:
    """Runs a verifier that refuses by raising.

    Where `refusal` is a general type, `messages` are how the signature errors begin.
    """
    try:
        verify()
    except refusal as error:
        if messages and not str(error).startswith(messages):
            raise
        return False
    return True


def adyen(d: Delivery) -> bool:
    if "hmacsignature" in d.headers:
        return bool(is_valid_hmac_payload(d.headers["hmacsignature"], d.secret, d.body.encode()))
    # Given the whole body, the SDK would check only the first item.
    items = [item["NotificationRequestItem"] for item in json.loads(d.body)["notificationItems"]]
    return bool(items) and all(is_valid_hmac_notification(item, d.secret) for item in items)


def gocardless(d: Delivery) -> bool:
    signature = d.headers["webhook-signature"]
    return passes(lambda: gocardless_webhooks.parse(d.body, d.secret, signature), InvalidSignatureError)


def hubspot(d: Delivery) -> bool:
    try:
        valid = HubSpotSignature.is_valid(
            signature=d.headers["x-hubspot-signature-v3"],
            client_secret=d.secret,
            request_body=d.body,
            http_uri=d.url,
            http_method="POST",
            signature_version="v3",
            timestamp=d.headers["x-hubspot-request-timestamp"],
        )
    except InvalidSignatureTimestampError:
        return False
    return bool(valid)


def line(d: Delivery) -> bool:
    return bool(LineValidator(d.secret).validate(d.body, d.headers["x-line-signature"]))


def mailgun(d: Delivery) -> bool:
    signed = json.loads(d.body)["signature"]
    return SecurityGuard.verify_webhook(d.secret, signed["token"], signed["timestamp"], signed["signature"])


def mollie(d: Delivery) -> bool:
    try:
        return MollieValidator.validate(d.body, d.secret, d.headers["x-mollie-signature"])
    except InvalidSignatureException:
        return False


def openai(d: Delivery) -> bool:
    return passes(lambda: OPENAI.verify_signature(d.body, d.headers, secret=d.secret), InvalidWebhookSignatureError)


def paddle(d: Delivery) -> bool:
    request = SimpleNamespace(headers={"Paddle-Signature": d.headers["paddle-signature"]}, body=d.body.encode())
    return bool(Verifier().verify(request, Secret(d.secret)))


def polar(d: Delivery) -> bool:
    try:
        # No type is listed as known, which skips Polar's strict models and the seconds they take to load.
        polar_webhooks.validate_event(d.body, d.headers, d.secret, frozenset(), dict)
    except polar_webhooks.PolarWebhookVerificationError:
        return False
    except polar_webhooks.PolarWebhookUnknownTypeError:
        pass  # Raised only after the signature has been accepted.
    return True


def razorpay(d: Delivery) -> bool:
    utility, signature = RazorpayClient().utility, d.headers["x-razorpay-signature"]
    return passes(lambda: utility.verify_webhook_signature(d.body, signature, d.secret), RazorpaySignatureError)


def sendgrid(d: Delivery) -> bool:
    signature = d.headers["x-twilio-email-event-webhook-signature"]
    timestamp = d.headers["x-twilio-email-event-webhook-timestamp"]
    return bool(EventWebhook(d.secret).verify_signature(d.body, signature, timestamp))


def shopify(d: Delivery) -> bool:
    app = ShopifyApp(client_id="unused", client_secret=d.secret)
    result = app.verify_webhook_req({"method": "POST", "url": d.url, "headers": d.headers, "body": d.body})
    if not result.ok and result.log.code != "invalid_hmac":
        raise RuntimeError(result.log.detail)
    return result.ok


def slack(d: Delivery) -> bool:
    return SignatureVerifier(d.secret).is_valid_request(d.body, d.headers)


def square(d: Delivery) -> bool:
    return verify_signature(
        request_body=d.body,
        signature_header=d.headers["x-square-hmacsha256-signature"],
        signature_key=d.secret,
        notification_url=d.url,
    )


def standard(d: Delivery) -> bool:
    return passes(lambda: Webhook(d.secret).verify(d.body, d.headers, json_parse=False), WebhookVerificationError)


def stripe(d: Delivery) -> bool:
    # Unless given a tolerance, this function ignores the time.
    signature, tolerance = d.headers["stripe-signature"], StripeWebhook.DEFAULT_TOLERANCE
    return passes(lambda: WebhookSignature.verify_header(d.body, signature, d.secret, tolerance), StripeSignatureError)


def synapse(d: Delivery) -> bool:
    return passes(
        lambda: verify_webhook(d.body, d.headers, d.secret),
        ValueError,
        "Webhook signature verification failed",
        "Webhook timestamp too old",
    )


def twilio(d: Delivery) -> bool:
    is_json = "bodySHA256" in parse_qs(urlsplit(d.url).query)
    params = d.body if is_json else Form(parse_qs(d.body, keep_blank_values=True))
    algorithm = get_signature_algorithm(d.headers.get("x-twilio-webhooks-signature-settings"))
    return bool(RequestValidator(d.secret).validate(d.url, params, d.headers["x-twilio-signature"], algorithm))


def workos(d: Delivery) -> bool:
    signature = d.headers["workos-signature"]
    return passes(
        lambda: WORKOS.verify_header(event_body=d.body, event_signature=signature, secret=d.secret),
        ValueError,
        "Signature hash does not match",
        "Timestamp outside the tolerance zone",
    )


SDKS: dict[str, Callable[[Delivery], bool]] = {
    "adyen": adyen,
    "gocardless": gocardless,
    "hubspot": hubspot,
    "line": line,
    "mailgun": mailgun,
    "mollie": mollie,
    "openai": openai,
    "paddle": paddle,
    "polar": polar,
    "razorpay": razorpay,
    "sendgrid": sendgrid,
    "shopify": shopify,
    "slack": slack,
    "square": square,
    "standard": standard,
    "stripe": stripe,
    "synapse": synapse,
    "twilio": twilio,
    "workos": workos,
}


def main() -> None:
    print("ready", flush=True)
    deliveries = [Delivery(**fields) for fields in json.load(sys.stdin.buffer)]
    verdicts = [SDKS[d.sender](d) if d.sender in SDKS else None for d in deliveries]
    print(json.dumps(verdicts))


if __name__ == "__main__":
    main()
