"""An episode's video, for connectors."""

from cavvy.video import decode_video as decode_video, encode_video as encode_video
