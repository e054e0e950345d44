"""The sizes, in points, and the colours of a document. The colours are those of `mail.css`."""

BODY_SIZE = 10
SMALL_SIZE = 8.5
MIN_SIZE = 7  # no text is smaller, whatever a style or a wide table asks for
COMPONENT_MARGIN = 12

TEXT_COLOUR = "#1b1f27"
MUTED_COLOUR = "#626a78"
RULE_COLOUR = "#dfe3e9"
STRONG_RULE_COLOUR = "#98a0ad"
PANEL_COLOUR = "#f4f6f9"
LINK_COLOUR = "#1f47a8"
TONE_COLOURS = {  # of the text and of its background
    "good": ("#14622f", "#dcf5e4"),
    "info": ("#1f47a8", "#dfeaff"),
    "warning": ("#764d00", "#fdefc8"),
    "bad": ("#a01f17", "#fde0de"),
    "neutral": ("#434a57", "#eaecf0"),
}
