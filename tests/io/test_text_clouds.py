import numpy as np
import pytest

from spflow_jax import SpflowError, read_cloud

POINTS = [[1173.6, -2.642, 1.25], [0.5, 18.0, -1.407], [-3.0, 4.25, 0.0]]
CLEAN = "1173.6,-2.642,1.25\n0.5,18,-1.407\n-3,4.25,0\n"
ROWS = CLEAN.splitlines()
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def each_row(form):
    return "".join(form.format(*row.split(","), i=index) + "\n" for index, row in enumerate(ROWS))


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "scan.CSV").write_bytes(text.encode(encoding))
        return read_cloud(tmp_path / "scan.CSV")

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.strip(),
        "\ufeffX,Y,Z\r\n" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        each_row("  {}   {}\t{} "),
        each_row("{}, {}, {},"),
        each_row("{}|{}|{}"),
        '"x","y","z"\n' + each_row('"{}","{}","{}"'),
        "x;y;z\n" + GERMAN,
        "sep=;\n" + GERMAN.replace("1173,6", "1.173,6"),
        GERMAN.replace(";", " "),
        "x,y,z\n" + CLEAN.replace("1173.6", '"1,173.6"').replace("-3", "−3"),
        "Hall 3, north side\n\nx,y,z\n" + CLEAN,
        "Points as x y z in metres\nx y z\n" + CLEAN.replace(",", " "),
        "Points as x y z in metres\n" + CLEAN.replace(",", " "),
        "Scan of the hall,,\n,,\nx,y,z\nm,m,m\n" + CLEAN.replace("\n", "\n,,\n\n"),
        "3\n" + CLEAN.replace(",", " "),
        "# x y z\n" + CLEAN.replace(",", " ") + "# the end\n",
        "# 1, 2, 3\n" + CLEAN,
        "//X,Y,Z\n" + CLEAN,
        "X (m) Y (m) Z (m)\n" + CLEAN.replace(",", " "),
        "Easting [m],Northing [m],Elevation [m]\n" + CLEAN,
        "time,z_m,label,y_m,x_m\n" + each_row('2024-01-0{i}T10:00,{2},"car, red",{1},{0}'),
        ",x,y,z\n" + each_row("{i},{},{},{}"),
        ",0,1,2\n" + each_row("{i},{},{},{}"),
        "0,1,2\n" + CLEAN,
        '"V1","V2","V3"\n' + CLEAN,
        "x,y,z\n" + each_row("{},{},{},"),
        "x,y,z\n" + each_row("{},{},{}\nx,y,z"),
        each_row("{} {} {} tree"),
        "# frame: 0\n# TIMESTAMP (ns), X1 (m), Y1 (m), Z1 (m), X2 (m), Y2 (m), Z2 (m)\n"
        + each_row("9{i},{},{},{},7,8,9"),
        "ID East North Height\n" + each_row("10{i} {} {} {}"),
        "Point ID East North Height\n" + each_row("10{i} {} {} {}"),
        "# scan x y z infrared\n" + each_row("7 {} {} {} 0"),
        "Points as x y z\n" + each_row("{} {} {} 7 8"),
        "Point,Northing,Easting,Elevation\n" + each_row("{i},{1},{0},{2}"),
        "# Columns: time, x, y, z\n" + each_row("0.{i} {} {} {}"),
        "//X,Y,Z\n3\n" + CLEAN,
        "2\n{} 1\n{} 1\n1\n{} 1\n".format(*ROWS).replace(",", " "),
        "# exported by scanner\n" + CLEAN.replace(",", " "),
    ],
)
def test_a_table_reads_alike_however_it_was_saved(read, text):
    np.testing.assert_array_equal(read(text).points, POINTS)


@pytest.mark.parametrize("header", ["", "x,y,z\n"])
@pytest.mark.parametrize("gap", ["nan", "NaN", "", "NA", "#N/A", "#DIV/0!", "-nan(ind)"])
def test_a_missing_value_keeps_its_row(read, header, gap):
    points = read(f"{header}{gap},1,2\n{CLEAN}").points
    np.testing.assert_array_equal(points, [[np.nan, 1, 2], *POINTS])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN + "1.5,2", "line 4 has 2 values, not 3"),
        (CLEAN + "1,5,2,3\n", "line 4 has 4 values, not 3"),
        ("x,y,z\n" + CLEAN.replace("18", "eighteen"), "line 3 has 'eighteen'"),
        (CLEAN.replace("-2.642", "(2.642)"), r"line 1 has '\(2.642\)'"),
        (GERMAN.replace("0,5", "0.5"), "line 1 has '1173,6'"),
        ("x\ty\tz\n1,200\t350\t2,010\n", "decimals or thousands"),
        ("lat,lon,alt\n" + CLEAN, "its columns are lat, lon, alt"),
        ("x y intensity\n" + CLEAN.replace(",", " "), "its columns are x, y, intensity"),
        ("x,y,z\n" + each_row("{i},{},{},{}"), "4 values under 3 names"),
        ("x,y,z,x,y,z\n1,2,3,4,5,6\n", "repeats a name"),
        ("".join(f"{i},5.5,6.5,7.5\n" for i in range(1, 6)), "counts the rows"),
        ("# range, bearing, pitch\n" + CLEAN, "its columns are range, bearing, pitch"),
        ("# a, b, c\n# ---\n" + CLEAN.replace(",", " "), "its columns are a, b, c"),
        ("Nr Rechts Hoch Oben\n" + each_row("{i} {} {} {}"), "its columns are Nr, Rechts"),
        ("Point Latitude Longitude Ellipsoid Height\n" + each_row("{i} {} {} {}"), "are not metres"),
        ("x (deg),y (deg),z (m)\n" + CLEAN, "are not lengths"),
        ("x (mils),y (mils),z (mils)\n" + CLEAN, "unit of its columns.*is unknown"),
        ("x (0.01 m),y (0.01 m),z (0.01 m)\n" + CLEAN, "unit of its columns.*is unknown"),
        ("4\n" + CLEAN.replace(",", " "), "promises 4 points, but 3 follow"),
        ("ncols 3\nnrows 3\nxllcorner 0\nyllcorner 0\ncellsize 1\n" + CLEAN.replace(",", " "), "a raster"),
        ("1.5 2.5\n3.5 4.5\n", "no line that starts with three numbers"),
    ],
)
def test_an_unclear_table_is_refused_with_its_cause(read, text, cause):
    with pytest.raises(SpflowError, match=f"scan.CSV: .*{cause}"):
        read(text)


@pytest.mark.parametrize(
    ("header", "metres"),
    [
        ("X (mm),Y (mm),Z (mm)", 0.001),
        ("x_cm,y_cm,z_m", [0.01, 0.01, 1]),
        ("# x y z [mm]", 0.001),
        ("Easting (US ft),Northing (US ft),Elevation (US ft)", 1200 / 3937),
        ("x,y,z\nmm,mm,mm", 0.001),
        ("# Units: feet", 0.3048),
        ("x (forward),y (left),z (up)", 1),
    ],
)
def test_a_stated_unit_is_converted_to_metres(read, header, metres):
    np.testing.assert_allclose(read(f"{header}\n{CLEAN}").points, np.multiply(POINTS, metres), rtol=1e-12)


def test_the_users_names_replace_a_files_own(tmp_path):
    (tmp_path / "scan.txt").write_text("Name Hoch Rechts Oben\n" + each_row("P{i} {1} {0} {2}"))
    cloud = read_cloud(tmp_path / "scan.txt", columns="name y x z (cm)")
    np.testing.assert_allclose(cloud.points * 100, POINTS)
    with pytest.raises(SpflowError, match="4 columns, but 5 are named"):
        read_cloud(tmp_path / "scan.txt", columns="name,y,x,z,intensity")


def test_another_encoding_is_harmless_in_a_title_and_named_elsewhere(read):
    np.testing.assert_array_equal(read("Straße\n" + CLEAN, "cp1252").points, POINTS)
    with pytest.raises(SpflowError, match="UTF-8"):
        read("x,y,z\n" + CLEAN, "utf-16")


@pytest.mark.parametrize(
    "text",
    [
        "x,y,z,Nx,Ny,Nz,R,G,B\n" + each_row("{},{},{},0,0.6,0.8,255,51,0"),
        each_row("{} {} {} 255 51 0 0 0.6 0.8"),
        each_row("{} {} {} 0 0.6 0.8 1 0.2 0"),
    ],
)
def test_colours_and_normals_are_told_apart(read, text):
    cloud = read(text)
    np.testing.assert_allclose(cloud.normals, [[0, 0.6, 0.8]] * 3, atol=1e-6)
    np.testing.assert_allclose(cloud.colors, [[1, 0.2, 0]] * 3, atol=1e-6)


def test_three_fixed_decimals_after_commas_are_decimals(read):
    np.testing.assert_array_equal(read("1,250;2,500;3,125;255;51;0\n").points, [[1.25, 2.5, 3.125]])


def test_a_spreadsheets_total_row_is_no_point(tmp_path):
    (path := tmp_path / "scan.csv").write_text("id,x,y,z\n1,1.5,2,3\n2,4,5.5,6\nTotal,5.5,7.5,9\n,,,\n")
    np.testing.assert_array_equal(read_cloud(path).points, [[1.5, 2, 3], [4, 5.5, 6]])


def test_a_unit_in_a_ply_comment_is_honoured(tmp_path):
    properties = "".join(f"property float {axis}\n" for axis in "xyz")
    header = f"ply\nformat ascii 1.0\ncomment units: mm\nelement vertex 1\n{properties}end_header\n"
    (path := tmp_path / "scan.ply").write_text(header + "1500 2000 -250\n")
    np.testing.assert_allclose(read_cloud(path).points, [[1.5, 2, -0.25]], rtol=1e-6)
