"""Input past these limits is refused before it is decoded. docs/guarantees.md lists them for users."""

MB = 1 << 20

FILE_BYTES = 2000 * MB
JSON_BYTES = 512 * MB
JSON_DEPTH = 100
ARRAY_BYTES = 1024 * MB
IMAGE_PIXELS = 80_000_000
