"""Embedding of a project's images in a mail, so that they show without a download."""

import re
from collections.abc import Mapping

from reports.models.mail import Attachment
from reports.rendering.loading.assets import decode_images, find_frozen_logo

_IMAGE_SOURCE_PATTERN = re.compile(r"""(?<=\ssrc=)(["'])(?:\./)?(.*?)\1""")


class ProjectImages:
    """The logo and the other images of one template set."""

    def __init__(self, template_files: Mapping[str, str]) -> None:
        self.logo = find_frozen_logo(template_files)
        self.images_by_source = decode_images(template_files)
        if self.logo:
            self.images_by_source[get_content_url(self.logo)] = self.logo

    def __bool__(self) -> bool:
        return bool(self.images_by_source)

    def embed_images(self, html: str, embedded_images: list[Attachment]) -> str:
        """Return `html` with a `cid:` URL for each project image, and append those images to `embedded_images`."""

        def replace_source(match: re.Match[str]) -> str:
            if (image := self.images_by_source.get(match[2])) is None:
                return match[0]
            if image not in embedded_images:
                embedded_images.append(image)
            return f'"{get_content_url(image)}"'

        # Splitting is many times faster than a search with the pattern, and most of a mail is not an image.
        head, *image_tags = html.split("<img")
        return "<img".join([head, *(_IMAGE_SOURCE_PATTERN.sub(replace_source, tag, count=1) for tag in image_tags)])


def get_content_url(image: Attachment) -> str:
    return f"cid:{image.name}"
