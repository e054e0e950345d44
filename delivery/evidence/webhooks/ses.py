"""Amazon SES events, from a configuration set or an identity's notifications, in their signed Amazon SNS envelope."""

import re
from base64 import b64decode
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import override

import httpx2
import msgspec
from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from msgspec import Struct, field

from config.settings import RelayProviderSettings
from delivery.evidence.bounces.dsn_arf import COMPLAINT_FEEDBACK_TYPES
from delivery.evidence.hard_bounce import is_hard_bounce, is_permanent_bounce
from delivery.evidence.webhooks.base import (
    AwareDatetime,
    WebhookAuthenticationError,
    WebhookParser,
    WebhookRequest,
    WebhookUnavailableError,
)
from delivery.message.tracking import PROVIDER_KEY_FIELD, find_delivery_key
from ledger.models import EvidenceRecord, EvidenceType

SNS_TIMEOUT_SECONDS = 10
_HASH_BY_SIGNATURE_VERSION: dict[str, hashes.HashAlgorithm] = {"1": hashes.SHA1(), "2": hashes.SHA256()}
_CERTIFICATE_PATH_PATTERN = r"/SimpleNotificationService-[0-9a-zA-Z]+\.pem"


class _SnsEnvelope(Struct, frozen=True, rename="pascal"):
    type: str
    message_id: str
    topic_arn: str
    message: str
    timestamp: str
    signature_version: str
    signature: str
    signing_cert_url: str = field(name="SigningCertURL")
    subject: str | None = None
    subscribe_url: str | None = field(default=None, name="SubscribeURL")
    token: str | None = None

    @property
    def signed_text(self) -> str:
        signed_fields = {
            "Message": self.message,
            "MessageId": self.message_id,
            "Subject": self.subject,
            "SubscribeURL": self.subscribe_url,
            "Timestamp": self.timestamp,
            "Token": self.token,
            "TopicArn": self.topic_arn,
            "Type": self.type,
        }
        return "".join(f"{name}\n{value}\n" for name, value in signed_fields.items() if value is not None)


class _Header(Struct, frozen=True):
    name: str
    value: str


class _SesMail(Struct, frozen=True):
    timestamp: AwareDatetime
    destination: list[str]
    tags: dict[str, list[str]] = {}
    headers: list[_Header] = []
    message_id: str | None = field(default=None, name="messageId")


class _SesRecipient(Struct, frozen=True, rename="camel"):
    email_address: str
    status: str = ""
    diagnostic_code: str | None = None


class _SesBounce(Struct, frozen=True, rename="camel"):
    timestamp: AwareDatetime
    bounce_type: str
    bounce_sub_type: str
    bounced_recipients: list[_SesRecipient]


class _SesComplaint(Struct, frozen=True, rename="camel"):
    timestamp: AwareDatetime
    complained_recipients: list[_SesRecipient]
    complaint_feedback_type: str | None = None
    complaint_sub_type: str | None = None  # set if SES did not send the mail because of an earlier complaint


class _SesDelivery(Struct, frozen=True, rename="camel"):
    timestamp: AwareDatetime
    recipients: list[str]
    smtp_response: str = ""


class _SesDelay(Struct, frozen=True, rename="camel"):
    timestamp: AwareDatetime
    delayed_recipients: list[_SesRecipient]


class _SesEvent(Struct, frozen=True, rename="camel"):
    mail: _SesMail | None = None
    bounce: _SesBounce | None = None
    complaint: _SesComplaint | None = None
    delivery: _SesDelivery | None = None
    delivery_delay: _SesDelay | None = None
    reject: dict[str, str] | None = None
    send: dict[str, object] | None = None


class SesWebhookParser(WebhookParser[RelayProviderSettings]):
    """Also confirms a subscription to the configured topic when SNS asks for it."""

    @override
    def _authenticate_request(self, request: WebhookRequest) -> None:
        envelope = msgspec.json.decode(request.body, type=_SnsEnvelope)
        # Amazon signs every customer's messages with the same key, so a valid signature alone proves nothing.
        if envelope.topic_arn != self._settings.sns_topic:
            raise WebhookAuthenticationError(f"TopicArn {envelope.topic_arn[:200]!r} does not match `sns_topic`.")
        if not re.fullmatch(re.escape(self._sns_url) + _CERTIFICATE_PATH_PATTERN, envelope.signing_cert_url):
            raise WebhookAuthenticationError(
                f"SigningCertURL {envelope.signing_cert_url[:200]!r} is not an SNS certificate of the topic's region."
            )
        _verify_signature(envelope)

    @override
    def _parse_events(self, request: WebhookRequest) -> Iterator[EvidenceRecord]:
        envelope = msgspec.json.decode(request.body, type=_SnsEnvelope)
        if envelope.type == "SubscriptionConfirmation":
            query = {"Action": "ConfirmSubscription", "TopicArn": envelope.topic_arn, "Token": envelope.token or ""}
            _fetch_from_sns(f"{self._sns_url}/", query)
        # SES validates a new topic with a notification in plain text.
        elif envelope.type == "Notification" and envelope.message.lstrip().startswith("{"):
            yield from _convert_ses_event(msgspec.json.decode(envelope.message, type=_SesEvent))

    @property
    def _sns_url(self) -> str:
        return self._settings.sns_url or build_sns_url(self._settings.sns_topic or "")


def build_sns_url(topic_arn: str) -> str:
    _, partition, _, region, *_ = topic_arn.split(":")
    return f"https://sns.{region}.amazonaws.com{'.cn' if partition == 'aws-cn' else ''}"


def _verify_signature(envelope: _SnsEnvelope) -> None:
    try:
        algorithm = _HASH_BY_SIGNATURE_VERSION[envelope.signature_version]
        signature = b64decode(envelope.signature)
        public_key = _fetch_public_key(envelope.signing_cert_url)
        public_key.verify(signature, envelope.signed_text.encode(), padding.PKCS1v15(), algorithm)
    except InvalidSignature, KeyError, ValueError:
        raise WebhookAuthenticationError("The signature does not match.") from None


@lru_cache(maxsize=32)
def _fetch_public_key(certificate_url: str) -> rsa.RSAPublicKey:
    public_key = x509.load_pem_x509_certificate(_fetch_from_sns(certificate_url, {})).public_key()
    if not isinstance(public_key, rsa.RSAPublicKey):
        raise WebhookAuthenticationError(f"The certificate {certificate_url} has no RSA key.")
    return public_key


def _fetch_from_sns(url: str, query: dict[str, str]) -> bytes:
    try:
        response = httpx2.get(url, params=query, timeout=SNS_TIMEOUT_SECONDS, follow_redirects=False)
        return response.raise_for_status().content
    except httpx2.HTTPError as error:  # its message may contain the query, and so the subscription token
        raise WebhookUnavailableError(f"The request to SNS at {url} failed ({type(error).__name__}).") from None


def _convert_ses_event(event: _SesEvent) -> Iterator[EvidenceRecord]:
    """Yield one record for each recipient that `event` names."""
    if not (mail := event.mail):
        return
    key_headers = (header.value for header in mail.headers if header.name.lower() == "x-reportfan-key")
    key = find_delivery_key(*mail.tags.get(PROVIDER_KEY_FIELD, ()), *key_headers)
    # An identity's notifications have no tags, and by default no headers either.
    build_record = partial(
        EvidenceRecord, source="Amazon SES", key=key, provider_message_id=mail.message_id, occurred_at=mail.timestamp
    )
    if bounce := event.bounce:
        for recipient in bounce.bounced_recipients:
            detail = recipient.diagnostic_code or bounce.bounce_sub_type
            yield build_record(
                event=EvidenceType.ACCEPTED if _is_auto_reply(bounce, recipient) else EvidenceType.BOUNCE,
                address=recipient.email_address,
                is_permanent_bounce=bounce.bounce_type == "Permanent"
                and is_permanent_bounce(detail, recipient.status, reported_permanent=True),
                is_hard_bounce=_is_hard_ses_bounce(bounce, detail, recipient.status),
                detail=detail,
                occurred_at=bounce.timestamp,
            )
    elif complaint := event.complaint:
        detail = complaint.complaint_sub_type or complaint.complaint_feedback_type or "abuse"
        for recipient in complaint.complained_recipients:
            yield build_record(
                event=_classify_complaint(complaint, detail),
                address=recipient.email_address,
                detail=detail,
                occurred_at=complaint.timestamp,
            )
    elif delivery := event.delivery:
        for address in delivery.recipients:
            yield build_record(
                event=EvidenceType.DELIVERED,
                address=address,
                detail=delivery.smtp_response,
                occurred_at=delivery.timestamp,
            )
    elif delay := event.delivery_delay:
        for recipient in delay.delayed_recipients:
            yield build_record(
                event=EvidenceType.DELAY,
                address=recipient.email_address,
                detail=recipient.diagnostic_code or "",
                occurred_at=delay.timestamp,
            )
    elif event.reject is not None:
        for address in mail.destination:
            yield build_record(event=EvidenceType.BOUNCE, address=address, detail=event.reject.get("reason", ""))
    elif event.send is not None:
        for address in mail.destination:
            yield build_record(event=EvidenceType.ACCEPTED, address=address)


def _is_auto_reply(bounce: _SesBounce, recipient: _SesRecipient) -> bool:
    """SES reports an out-of-office reply as a general transient bounce that has no delivery status."""
    is_general_transient = (bounce.bounce_type, bounce.bounce_sub_type) == ("Transient", "General")
    return is_general_transient and not (recipient.status or recipient.diagnostic_code)


def _is_hard_ses_bounce(bounce: _SesBounce, diagnostic: str, status: str) -> bool:
    # The other subtypes come from SES's own suppression lists, not from the recipient's server.
    if bounce.bounce_type != "Permanent" or bounce.bounce_sub_type not in ("General", "NoEmail"):
        return False
    return is_hard_bounce(diagnostic, status, provider_confirmed=bounce.bounce_sub_type == "NoEmail")


def _classify_complaint(complaint: _SesComplaint, feedback_type: str) -> EvidenceType:
    if complaint.complaint_sub_type:
        return EvidenceType.BOUNCE
    return EvidenceType.COMPLAINT if feedback_type in COMPLAINT_FEEDBACK_TYPES else EvidenceType.ACCEPTED
