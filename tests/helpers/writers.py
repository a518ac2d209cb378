"""Write one small image in each format, with a third-party writer wherever there is one."""

import struct

import h5py
import numpy as np
import SimpleITK as sitk
import tifffile
import zarr
from pylibCZIrw import czi as zeiss

PIXELS = np.random.default_rng(0).integers(0, 4000, (2, 3, 7, 20, 24)).astype(np.uint16)  # T, C, Z, Y, X
SPACING = (4.0, 0.5, 0.75)


def write_ome_tiff(path, **options):
    metadata = {"axes": "TZCYX", "Channel": {"Name": ["CD31", "GFP", "dye"], "Color": [-16776961, 16711935, 65535]}}
    metadata |= {"PhysicalSizeZ": 0.004, "PhysicalSizeZUnit": "mm", "PhysicalSizeY": 0.5, "PhysicalSizeX": 0.75}
    tifffile.imwrite(path, PIXELS.swapaxes(1, 2), ome=True, photometric="minisblack", metadata=metadata, **options)


def write_imagej(path, **options):
    metadata = {"axes": "TZCYX", "spacing": 4, "unit": "micron"}
    tifffile.imwrite(path, PIXELS.swapaxes(1, 2), imagej=True, resolution=(4 / 3, 2), metadata=metadata, **options)


def write_lsm(path):
    """Each plane contains all channels, and is followed by its thumbnail."""
    lsm_info = np.zeros((), np.dtype(tifffile.TIFF.CZ_LSMINFO).newbyteorder("<"))
    axis_sizes = dict(zip("TZYX", (2, 7, 20, 24), strict=True))
    fields = {f"Dimension{'Time' if axis == 'T' else axis}": size for axis, size in axis_sizes.items()}
    fields |= {f"VoxelSize{axis}": size_um * 1e-6 for axis, size_um in zip("ZYX", SPACING, strict=True)}
    fields |= {"MagicNumber": 0x0400494C, "StructureSize": lsm_info.nbytes, "DimensionChannels": 3, "ScanType": 6}
    for name, value in fields.items():
        lsm_info[name] = value
    with tifffile.TiffWriter(path) as tiff:
        for plane_index, plane in enumerate(PIXELS.swapaxes(1, 2).reshape(14, 3, 20, 24)):
            tags = [] if plane_index else [(34412, 1, lsm_info.nbytes, lsm_info.tobytes(), False)]
            options = {"photometric": "rgb", "planarconfig": "separate", "metadata": None}
            tiff.write(plane, extratags=tags, **options)
            tiff.write(np.zeros((3, 4, 4), np.uint8), subfiletype=1, **options)


def write_czi(path, compression="uncompressed:", tile_origins=((0, 0),), pixels=PIXELS, tile_shape=(20, 24)):
    with zeiss.create_czi(str(path), compression_options=compression) as writer:
        for t, c, z in np.ndindex(pixels.shape[:3]):
            for y, x in tile_origins:
                plane = pixels[t, c, z, y : y + tile_shape[0], x : x + tile_shape[1], None]
                writer.write(np.ascontiguousarray(plane), (x - 100, y + 50), {"T": t, "C": c, "Z": z})
        writer.write_metadata(channel_names={0: "CD31", 1: "GFP", 2: "dye"}, scale_z=4e-6, scale_y=5e-7, scale_x=7.5e-7)


def format_leica_image(attachments="", origin=0):
    sizes = {1: (24, 0.75, 2), 2: (20, 0.5, 48), 3: (7, -4, 960), 4: (2, 1, 20160)}
    channels = "".join(
        f'<ChannelDescription DataType="0" ChannelTag="0" Resolution="16" NameOfMeasuredQuantity="" Min="0" Max="1" Unit="" IsLUTInverted="0" BitInc="0" LUTName="Red" BytesInc="{6720 * c}"/>'
        for c in range(3)
    )
    axes = "".join(
        f'<DimensionDescription DimID="{key}" NumberOfElements="{count}" Origin="{origin}" Length="{(count - 1) * size_um * 1e-6}" Unit="m" BitInc="0" BytesInc="{stride}"/>'
        for key, (count, size_um, stride) in sizes.items()
    )
    return f"<Image><ImageDescription><Channels>{channels}</Channels><Dimensions>{axes}</Dimensions></ImageDescription>{attachments}</Image>"


def pack_leica_text(text):
    return struct.pack("<IIBI", 0x70, 2 * len(text) + 5, 0x2A, len(text)) + text.encode("utf-16-le")


def write_lif(path, attachments="", origin=0):
    image = format_leica_image(attachments, origin)
    element = (
        f'<Element Name="a"><Data>{image}</Data><Memory Size="{PIXELS.nbytes}" MemoryBlockID="MemBlock_1"/></Element>'
    )
    xml = f'<LMSDataContainerHeader Version="2"><Element Name="all"><Children>{element}</Children></Element></LMSDataContainerHeader>'
    block = struct.pack("<IIBQBI", 0x70, 34, 0x2A, PIXELS.nbytes, 0x2A, 10) + "MemBlock_1".encode("utf-16-le")
    path.write_bytes(pack_leica_text(xml) + block + PIXELS.tobytes())


def write_xlef(path, storage):
    """Write a project with one series, in a LOF or in a TIFF for each plane. The references are in lower case."""

    def format_document(name, data, children_xml):
        return f'<?xml version="1.0"?><LMSDataContainerHeader Version="2"><Element Name="{name}"><Data>{data}</Data>{children_xml}</Element></LMSDataContainerHeader>'

    image = format_leica_image()
    if storage == "lof":
        pixels_by_filename = {"Series 1.lof": PIXELS}
        header = pack_leica_text("LMS_Object_File") + struct.pack("<BIBIBQ", 0x2A, 2, 0x2A, 0, 0x2A, PIXELS.nbytes)
        footer = pack_leica_text(f"<Data>{image}</Data>")
        path.with_name("Series 1.lof").write_bytes(header + PIXELS.tobytes() + footer)
    else:
        pixels_by_filename = {
            f"Series 1_t{t}_z{z}_ch0{c}.tif": PIXELS[t, c, z] for t, c, z in np.ndindex(PIXELS.shape[:3])
        }
        for name, plane in pixels_by_filename.items():
            tifffile.imwrite(path.with_name(name), plane)
    frames = "".join(
        f'<Frame File="..%5C{name.lower().replace(" ", "%20")}" Offset="{index * file_pixels.nbytes}" Size="{file_pixels.nbytes}"/>'
        for index, (name, file_pixels) in enumerate(pixels_by_filename.items())
    )
    path.with_name("Metadata").mkdir()
    memory = f'<Memory Size="{PIXELS.nbytes}" MemoryBlockID="MemBlock_1">{frames}</Memory>'
    (path.parent / "Metadata/Series 1.xlif").write_text(format_document("Series 1", image, memory))
    children = '<Children><Reference File=".%5Cmetadata%5Cseries%201.xlif"/></Children>'
    path.write_text(format_document("a", "<Experiment/>", children))


def write_oif(path):
    sections = {
        "Axis 2 Parameters Common": {"AxisCode": '"C"', "MaxSize": 3},
        "Axis 3 Parameters Common": {"AxisCode": '"Z"', "MaxSize": 7, "Interval": -4000, "PixUnit": '"nm"'},
        "Axis Parameter Common": {"AxisOrder": '"XYCZT"'},
        "Channel 1 Parameters": {"CH Name": '"CH1"', "DyeName": '"FITC"'},
        "Channel 2 Parameters": {"CH Name": '"CH2"', "DyeName": '"None"'},
        "Channel 3 Parameters": {"CH Name": '"CH3"', "DyeName": '""'},
        "Reference Image Parameter": {
            "HeightConvertValue": 0.5,
            "HeightUnit": '"um"',
            "WidthConvertValue": 0.75,
            "WidthUnit": '"um"',
        },
    }
    text = "".join(
        f"[{name}]\r\n" + "".join(f"{key}={value}\r\n" for key, value in fields.items())
        for name, fields in sections.items()
    )
    path.write_bytes(text.encode("utf-16"))
    directory = path.with_name(f"{path.name}.files")
    directory.mkdir()
    for t, c, z in np.ndindex(PIXELS.shape[:3]):
        tifffile.imwrite(directory / f"s_C{c + 1:03}Z{z + 1:03}T{t + 1:03}.tif", PIXELS[t, c, z])
    tifffile.imwrite(directory / "s_C001-R001.tif", PIXELS[0, 0, 0, :5])


def write_imaris(path):
    def write_attributes(group, **attributes):
        group.attrs.update({name: np.frombuffer(str(value).encode(), "S1") for name, value in attributes.items()})

    with h5py.File(path, "w") as root:
        for t, c in np.ndindex(2, 3):
            group = root.create_group(f"DataSet/ResolutionLevel 0/TimePoint {t}/Channel {c}")
            group.create_dataset("Data", data=np.pad(PIXELS[t, c], ((0, 1), (0, 12), (0, 8))), compression="gzip")
            write_attributes(group, ImageSizeZ=7, ImageSizeY=20, ImageSizeX=24, HistogramMin=0, HistogramMax=4000)
            write_attributes(
                root.require_group(f"DataSetInfo/Channel {c}"), Name=["CD31", "GFP", "dye"][c], Color="1 0 0"
            )
        extents = {"ExtMin0": 10, "ExtMax0": 28, "ExtMin1": -5, "ExtMax1": 5, "ExtMin2": 0, "ExtMax2": 28}
        write_attributes(root.create_group("DataSetInfo/Image"), X=24, Y=20, Z=7, Unit="um", **extents)


def write_ome_zarr(directory, version="0.5"):
    root = zarr.create_group(directory, zarr_format=3 if version == "0.5" else 2)
    names = {"dimension_names": list("tczyx")} if version == "0.5" else {}
    root.create_array("0", data=PIXELS, chunks=(1, 1, 4, 16, 16), **names)
    axes = [{"name": "t", "type": "time"}, {"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "nanometer"} for name in "zyx"]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1, 1, 4000, 500, 750]}]}
    metadata = {
        "multiscales": [{"axes": axes, "datasets": [level]} | ({"version": version} if version == "0.4" else {})]
    }
    root.attrs.update({"ome": metadata | {"version": version}} if version == "0.5" else metadata)


def write_medical_image(path, compress=False):
    image = sitk.GetImageFromArray(PIXELS[0, 0])
    image.SetSpacing(SPACING[::-1])
    sitk.WriteImage(image, path, compress)


def write_dicom(directory, series_uid="1.2.3"):
    """Write a series whose filenames and instance numbers are not sorted by z position."""
    directory.mkdir(exist_ok=True)
    writer = sitk.ImageFileWriter()
    writer.KeepOriginalImageUIDOn()
    for instance_number, z in enumerate([3, 0, 6, 1, 5, 2, 4]):
        image = sitk.GetImageFromArray(PIXELS[0, 0, z].astype(np.int16))
        image.SetSpacing(SPACING[:0:-1])
        tags = {
            "0008|0060": "CT",
            "0020|000e": series_uid,
            "0020|0013": instance_number,
            "0020|0032": f"0\\0\\{4 * z - 9}",
        }
        for tag, value in (tags | {"0020|0037": "1\\0\\0\\0\\1\\0"}).items():
            image.SetMetaData(tag, str(value))
        writer.SetFileName(directory / f"{series_uid} {instance_number}.dcm")
        writer.Execute(image)
