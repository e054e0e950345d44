"""Fake webhook providers, written from the providers' documentation.

Each has the `settings` that enable its webhook, and `build_request`, which returns a signed (body, headers) pair.
`event_type` is one of accepted, delay, delivered, complaint, soft and hard.
"""

import hmac
import json
import secrets
import time
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import trustme
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, padding

EVENT_TIME_ISO, EVENT_TIME_UNIX = "2025-11-04T08:00:00.000Z", 1762243200
SMTP_REPLIES = {"hard": "550 5.1.1 User unknown", "soft": "554 5.7.1 Refused", "delay": "451 4.3.0 Later"}


class FakeSendGrid:
    def __init__(self):
        self._signing_key = ec.generate_private_key(ec.SECP256R1())
        public_key = self._signing_key.public_key().public_bytes(
            serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
        )
        self.settings = {"provider": "sendgrid", "webhook_secret": b64encode(public_key).decode()}

    def build_request(self, event_type, key, address):
        event = {
            "accepted": {"event": "processed"},
            "delay": {"event": "deferred", "response": SMTP_REPLIES["delay"]},
            "delivered": {"event": "delivered", "response": "250 OK"},
            "complaint": {"event": "spamreport"},
            "soft": {"event": "bounce", "type": "blocked", "status": "5.7.1", "reason": SMTP_REPLIES["soft"]},
            "hard": {"event": "bounce", "type": "bounce", "status": "5.1.1", "reason": SMTP_REPLIES["hard"]},
        }[event_type] | {"email": address, "timestamp": EVENT_TIME_UNIX, "reportfan_key": key, "smtp-id": "<1@ismtpd>"}
        return self.sign_events(event, event | {"event": "open"})

    def sign_events(self, *events):
        body, timestamp = json.dumps(events).encode() + b"\r\n", str(int(time.time()))
        signature = b64encode(self._signing_key.sign(timestamp.encode() + body, ec.ECDSA(hashes.SHA256())))
        return body, {
            "X-Twilio-Email-Event-Webhook-Signature": signature,
            "X-Twilio-Email-Event-Webhook-Timestamp": timestamp,
        }


class FakeMailgun:
    def __init__(self):
        self.settings = {"provider": "mailgun", "webhook_secret": secrets.token_hex(16)}

    def build_request(self, event_type, key, address, age_seconds=0):
        mailgun_events = {"accepted": "accepted", "delivered": "delivered", "complaint": "complained"}
        event = {
            "event": mailgun_events.get(event_type, "failed"),
            "timestamp": EVENT_TIME_UNIX + 0.25,
            "recipient": address,
        }
        if event_type in SMTP_REPLIES:
            event["severity"] = "temporary" if event_type == "delay" else "permanent"
            event["delivery-status"] = {
                "code": int(SMTP_REPLIES[event_type][:3]),
                "message": SMTP_REPLIES[event_type],
                "description": "",
            }
        timestamp, token = str(int(time.time()) - age_seconds), secrets.token_hex(25)
        signature = hmac.new(
            self.settings["webhook_secret"].encode(), (timestamp + token).encode(), "sha256"
        ).hexdigest()
        signature_fields = {"timestamp": timestamp, "token": token, "signature": signature}
        return json.dumps(
            {"signature": signature_fields, "event-data": event | {"user-variables": {"reportfan_key": key}}}
        ), {}


class FakePostmark:
    def __init__(self):
        self.settings = {"provider": "postmark", "webhook_secret": secrets.token_hex(16)}

    def build_request(self, event_type, key, address):
        bounce_types = {"accepted": "AutoResponder", "delay": "Transient", "soft": "Blocked", "hard": "HardBounce"}
        record = {
            "RecordType": "Bounce",
            "Type": bounce_types.get(event_type),
            "Email": address,
            "BouncedAt": "2025-11-04T08:00:00.9070259Z",
        }
        if event_type == "delivered":
            record = {"RecordType": "Delivery", "Recipient": address, "DeliveredAt": "2025-11-04T03:00:00-05:00"}
        elif event_type == "complaint":
            record |= {"RecordType": "SpamComplaint", "Type": "SpamComplaint"}
        credentials = b64encode(f"postmark:{self.settings['webhook_secret']}".encode()).decode()
        record |= {"Details": SMTP_REPLIES.get(event_type, ""), "Metadata": {"reportfan_key": key}}
        return json.dumps(record), {"Authorization": f"Basic {credentials}"}


class FakeGenericProvider:
    def __init__(self, plain_secret=None):
        self._signing_key = plain_secret.encode() if plain_secret else secrets.token_bytes(24)
        self.settings = {"webhook_secret": plain_secret or f"whsec_{b64encode(self._signing_key).decode()}"}

    def build_request(self, event_type, key, address, age_seconds=0):
        event = "bounce" if event_type in ("hard", "soft") else event_type
        return self.sign_body(
            json.dumps({"key": key, "event": event, "recipient": address, "hard": event_type == "hard"}), age_seconds
        )

    def sign_body(self, body, age_seconds=0):
        timestamp = str(int(time.time()) - age_seconds)
        signature = b64encode(hmac.digest(self._signing_key, f"msg_1.{timestamp}.{body}".encode(), "sha256")).decode()
        return body, {
            "webhook-id": "msg_1",
            "webhook-timestamp": timestamp,
            "webhook-signature": f"v1,old v1,{signature}",
        }


class FakeSes:
    """Runs a fake SNS endpoint on loopback, which serves the signing certificate and records the requested paths."""

    TOPIC_ARN = "arn:aws:sns:eu-west-1:123456789012:mail-events"

    def __init__(self):
        certificate_authority, requested_paths = trustme.CA(key_type=trustme.KeyType.RSA), []

        class SnsRequestHandler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(200)
                self.end_headers()
                self.wfile.write(certificate_authority.cert_pem.bytes())

            def log_message(self, *_):
                requested_paths.append(self.path)

        self._signing_key = serialization.load_pem_private_key(certificate_authority.private_key_pem.bytes(), None)
        self._server, self.requested_paths = HTTPServer(("127.0.0.1", 0), SnsRequestHandler), requested_paths
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.certificate_url = f"{self.url}/SimpleNotificationService-{secrets.token_hex(16)}.pem"
        self.settings = {"provider": "ses", "sns_topic": self.TOPIC_ARN, "sns_url": self.url}
        Thread(target=self._server.serve_forever, args=[0.01]).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def build_request(self, event_type, key, address, **envelope_fields):
        recipients = [{"emailAddress": address, "diagnosticCode": f"smtp; {SMTP_REPLIES.get(event_type)}"}]
        bounce = {
            "timestamp": EVENT_TIME_ISO,
            "bounceType": "Permanent",
            "bounceSubType": "General",
            "bouncedRecipients": recipients,
        }
        ses_event_type, event = {
            "accepted": ("Send", {"send": {}}),
            "delay": (
                "DeliveryDelay",
                {"deliveryDelay": {"timestamp": EVENT_TIME_ISO, "delayedRecipients": recipients}},
            ),
            "delivered": ("Delivery", {"delivery": {"timestamp": EVENT_TIME_ISO, "recipients": [address]}}),
            "complaint": (
                "Complaint",
                {"complaint": {"timestamp": EVENT_TIME_ISO, "complainedRecipients": recipients}},
            ),
        }.get(event_type, ("Bounce", {"bounce": bounce}))
        mail = {
            "timestamp": EVENT_TIME_ISO,
            "messageId": "0100",
            "destination": [address],
            "tags": {"reportfan_key": [key]},
        }
        return self.build_sns_request(
            json.dumps({"eventType": ses_event_type, "mail": mail} | event), **envelope_fields
        )

    def build_identity_notification(self, message_id, address):
        """A hard bounce as SES reports it without a configuration set: it has neither tags nor headers."""
        bounce = {
            "timestamp": EVENT_TIME_ISO,
            "bounceType": "Permanent",
            "bounceSubType": "NoEmail",
            "bouncedRecipients": [{"emailAddress": address}],
        }
        mail = {"timestamp": EVENT_TIME_ISO, "messageId": message_id, "destination": [address]}
        return self.build_sns_request(json.dumps({"notificationType": "Bounce", "mail": mail, "bounce": bounce}))

    def build_sns_request(self, message, *, signature_version="1", certificate_url=None, **extra_fields):
        fields = {
            "Type": "Notification",
            "MessageId": "1",
            "TopicArn": self.TOPIC_ARN,
            "Message": message,
            "Timestamp": EVENT_TIME_ISO,
        }
        signed_text = "".join(f"{name}\n{value}\n" for name, value in sorted((fields | extra_fields).items()))
        signature = self._signing_key.sign(
            signed_text.encode(), padding.PKCS1v15(), hashes.SHA1() if signature_version == "1" else hashes.SHA256()
        )
        signature_fields = {"SignatureVersion": signature_version, "Signature": b64encode(signature).decode()}
        return json.dumps(
            fields | extra_fields | signature_fields | {"SigningCertURL": certificate_url or self.certificate_url}
        ), {}
