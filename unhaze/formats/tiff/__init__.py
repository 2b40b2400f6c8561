"""TIFF and GeoTIFF files of any size, from a camera's frame to an orthomosaic.

GDAL is only the codec of their strips and tiles. Their tags are carried over unparsed, as a JPEG's segments
are, so that nothing is lost that GDAL has no model for.
"""
