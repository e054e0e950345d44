"""What a mail says about its recipients, when a subscriber has several or a Reply-To of their own."""

from msgspec import Struct

from core.addresses import get_comparison_key, is_valid_address
from core.routes import AddressRole, Route, get_address_role, is_third_party_mail
from delivery.message.mime import AddressHeaders
from reports.models.addressing import Addressing
from reports.models.edition import Edition


class Addressee(Struct, frozen=True, kw_only=True, gc=False):
    subscriber_address: str  # `subscriber.email` in templates, which is never the address of a Cc or a Bcc
    headers: AddressHeaders | None  # None if the mail names only its own address


def resolve_addressee(edition: Edition, route: Route, address: str, fields: bytes) -> Addressee:
    """Return the addressing of the delivery with `route` and `address`, from the subscriber's frozen row `fields`."""
    if route is None and not edition.addressing:
        return Addressee(subscriber_address=address, headers=None)
    subscriber, _ = edition.decode_subscriber_fields(fields)
    addresses, own_role = edition.list_mail_addresses(subscriber), get_address_role(route)

    def list_visible(role: AddressRole) -> list[str]:
        listed = addresses.list_valid(role)
        if (
            role is own_role
            and is_valid_address(address)
            and get_comparison_key(address) not in map(get_comparison_key, listed)
        ):
            return [address]  # a replay or a copy has corrected the address, so the frozen cell is outdated
        return listed

    reply_to = (edition.addressing or Addressing()).select_reply_addresses(edition.get_option(subscriber, "reply_to"))
    return Addressee(
        subscriber_address=addresses.list_sorted(AddressRole.TO)[0] if is_third_party_mail(route) else address,
        headers=AddressHeaders(to=list_visible(AddressRole.TO), cc=list_visible(AddressRole.CC), reply_to=reply_to),
    )
