"""Reads one image file as a viewer would show it."""

from PIL import Image, ImageOps

from app.catalog.info import ProblemError


def read_image(path: str, side: int) -> Image.Image:
    """Upright, opaque, and 8-bit grey or RGB. A JPEG may come shrunk, but not below `side`."""
    try:
        with Image.open(path) as image:
            image.draft(None, (side, side))
            ImageOps.exif_transpose(image, in_place=True)
            return _flattened(image)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ProblemError(
            f"{path} cannot be read as an image ({error}). "
            "Replace it with a PNG or JPEG file, or remove it."
        ) from error


def _flattened(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise ValueError("its pixels are floating-point numbers with no fixed range")
    if image.mode.startswith("I"):  # 16 bits, which convert() would clip rather than scale
        return image.convert("I").point(lambda value: value / 257 + 0.5).convert("L")
    is_grey, is_palette = image.mode in ("1", "L", "LA"), image.mode in ("P", "PA")
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    if is_palette:
        red, green, blue = image.convert("RGB").split()
        is_grey = red == green == blue
    return image.convert("L" if is_grey else "RGB")
