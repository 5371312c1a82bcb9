"""The suffixes of exported files, and the files of a body's surface or outline."""

from pathlib import Path

import numpy as np

from spectraplex.core.exceptions import InputError
from spectraplex.core.formatting import format_names, quote_name
from spectraplex.core.optional import import_optional
from spectraplex.io.atomic import StrPath, is_stream, write_atomically, write_text

FUNCTION_SUFFIXES = (".py", ".cbf", ".lp", ".csv", ".json")
MESH_SUFFIXES = (".stl", ".obj", ".ply")
OUTLINE_SUFFIXES = (".csv", ".svg")

# A fraction of the image's width, so that the stroke is not clipped at the edge.
_SVG_MARGIN = 0.02


def get_body_suffixes(dimension: int) -> tuple[str, ...]:
    """Return the suffixes that `Spectratope.export` writes in this dimension."""
    geometric = {2: (*OUTLINE_SUFFIXES, *MESH_SUFFIXES), 3: MESH_SUFFIXES}
    return (*geometric.get(dimension, ()), ".json")


def check_suffix(path: StrPath, suffixes: tuple[str, ...], subject: str) -> str:
    """Return the path's suffix in lower case. It must be one that `subject` can be written as."""
    suffix = Path(path).suffix.lower()
    if suffix not in suffixes:
        raise InputError(
            f"{subject} cannot be written as {quote_name(path)}; end the name with one of "
            f"{format_names(suffixes)}"
        )
    return suffix


def write_table(path: StrPath, text: str, header_prefix: str) -> None:
    """Write a .csv file. It replaces only an empty file, or one with this `header_prefix`."""
    if not is_stream(path) and Path(path).is_file():
        with open(path, "rb") as file:
            if file.read(len(header_prefix)) not in (b"", header_prefix.encode()):
                raise InputError(
                    f"{quote_name(path)} exists and holds another table, so an export does not "
                    "replace it; choose another name, or delete the file"
                )
    write_text(path, text)


def write_mesh(path: StrPath, suffix: str, vertices: np.ndarray, faces: np.ndarray) -> None:
    meshio = import_optional("meshio", "plot")
    # PLY has no 64-bit integers.
    mesh = meshio.Mesh(vertices, [("triangle", faces.astype(np.int32))])
    with write_atomically(path) as temporary_path:
        mesh.write(temporary_path, file_format=suffix[1:])


def write_outline(path: StrPath, suffix: str, vertices: np.ndarray) -> None:
    if suffix == ".csv":
        write_table(path, "x,y\n" + "".join(f"{x},{y}\n" for x, y in vertices.tolist()), "x,y\n")
        return
    vertices = vertices * [1, -1]  # in SVG, y points down
    extent = np.ptp(vertices, axis=0)
    margin = _SVG_MARGIN * (extent.max() or 1.0)
    box = " ".join(map(str, [*(vertices.min(axis=0) - margin), *(extent + 2 * margin)]))
    points = " ".join(f"{x},{y}" for x, y in vertices.tolist())
    write_text(
        path,
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="{box}">\n'
        f'<polygon fill="none" stroke="black" stroke-width="{margin / 5}" points="{points}"/>\n'
        "</svg>\n",
    )
