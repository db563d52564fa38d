import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import bayes_oasm as bo

CLEAN = "image,width,height,left,top,right,bottom\na,200,100,40,20,80,60\nb,50,50,30,-5,60,25\n"
BOXES = [[20, 20, 40, 60], [60, 0, 100, 50]]  # on the resized image


def hits(source, **options):
    return bo.datasets.faces(source, **options).states.table.tolist()


def hits_of(boxes):
    frame = pd.DataFrame(boxes, columns=["left", "top", "right", "bottom"])
    return hits(frame.assign(width=100, height=100))


@pytest.fixture
def write(tmp_path):
    def write(content=CLEAN):
        (tmp_path / "boxes.csv").write_text(content)
        return tmp_path / "boxes.csv"

    return write


def test_faces_is_section_4_2_pixel_by_pixel(write):
    random = np.random.default_rng(0)
    boxes = np.sort(random.choice(21, (40, 2, 2)) * 5, axis=1) + np.array([[0], [5]])
    boxes = [box for box in boxes.reshape(-1, 4) if max(box[:2]) < 100]
    rows = "".join(f"300,100,{3 * a},{b},{3 * c},{d}\n" for a, b, c, d in boxes)
    problem = bo.datasets.faces(write("width,height,left,top,right,bottom\n" + rows))
    centres = [tuple(map(int, label.split(","))) for label in problem.item_labels]
    assert centres == [(u, v) for u in range(10, 91, 10) for v in range(10, 91, 10)]

    def pixels(left, top, right, bottom):
        image = np.zeros((100, 100), bool)
        image[left:right, top:bottom] = True
        return image

    regions = np.array([pixels(u - 10, v - 10, u + 10, v + 10) for u, v in centres])
    hits = np.array([(regions & pixels(*box)).sum(axis=(1, 2)) >= 100 for box in boxes])
    np.testing.assert_array_equal(problem.states.table, hits)
    covers, weights = problem.objective.covers.toarray(), problem.objective.weights
    for picks in random.choice(81, (20, 7)):
        assert weights @ covers[picks].any(axis=0) == pytest.approx(regions[picks].any(0).mean())
    assert (problem.budget, problem.objective.miss) == (7, 0.1)
    np.testing.assert_allclose(problem.features[centres.index((80, 10))], [1, 0.6, 0, 0, 0.8])
    in_pixels = bo.datasets.faces(write(), unit=1).features
    np.testing.assert_allclose(in_pixels[centres.index((10, 80))], [50, 0, 40, 30, 0])


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "Faces, 2020\n\n" + CLEAN.replace(",", ";").upper(),
        "Report,2024,1,2,3\n" + CLEAN,
        CLEAN.replace("left,top,right,bottom", "x0,y0,x1,y1"),
        CLEAN.replace("left,top,right,bottom", "x1,y1,x2,y2"),
        "y_max x_max y_min x_min img_h img_w\n60 80 20 40 100 200\n25 60 -5 30 50 50\n",
        "Image width,Image height,Centre X,Centre Y,Side\n200,100,60,40,40\n50,50,45,10,30\n",
    ],
)
def test_every_form_gives_the_same_boxes(write, content):
    assert hits(write(content)) == hits_of(BOXES)


def test_columns_can_be_chosen(write):
    renamed = write(CLEAN.replace("left,top", "l,t"))
    assert hits(renamed, columns={"left": "l", "top": "t"}) == hits_of(BOXES)
    places = {role: at for at, role in enumerate(["x", "y", "side", "width", "height"])}
    for header in ("", "a,b,c,d,e\n"):
        squares = write(f"{header}60,40,40,200,100\n45,10,30,50,50\n")
        assert hits(squares, columns=places) == hits_of(BOXES)


def test_the_original_release(tmp_path):
    release = tmp_path / "GENKI-R2009a"
    (subset := release / "Subsets" / "GENKI-SZSL").mkdir(parents=True)
    (subset / "GENKI-SZSL_Labels.txt").write_text("60 40 40\n45 10 30\n60 40 40\n")
    (subset / "GENKI-SZSL_Images.txt").write_text("a.jpg\nb.jpg\na.jpg\n")
    with pytest.raises(ValueError, match="no images in a folder named 'files'"):
        hits(release)
    (subset / "faces.csv").write_text(CLEAN)
    assert hits(release) == hits_of(BOXES)
    (release / "files").mkdir()
    Image.new("L", (200, 100)).save(release / "files" / "a.jpg")
    with pytest.raises(ValueError, match=r"line 2: there is no image 'b\.jpg'"):
        hits(release)
    (release / "files" / "b.jpg").write_text("not a picture")
    with pytest.raises(ValueError, match=r"b\.jpg: it is damaged"):
        hits(release)
    Image.new("L", (50, 50)).save(release / "files" / "b.jpg")
    archive = shutil.make_archive(tmp_path / "genki", "zip", tmp_path, release.name)
    for path in (release, subset, subset / "GENKI-SZSL_Labels.txt", archive):
        assert hits(path) == hits_of([*BOXES, BOXES[0]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (CLEAN.splitlines()[0], "no rows"),
        ("left,top,right,bottom\n1,2,3,4\n", "line 1: expected a header with the image's width"),
        (CLEAN + "c,50,50,1,2,3\n", "line 4: it has 6 cells"),
        (CLEAN + "c,50,50,1,2,3,4x\n", "line 4: the bottom '4x' is not"),
        (CLEAN + "c,0,50,1,2,3,4\n", "line 4: an image cannot be 0 by 50"),
        (CLEAN + "c,50,50,9,2,3,4\n", "line 4: the box has no area"),
        (CLEAN + "c,50,50,60,2,70,4\n", "line 4: the box .* is outside"),
        (CLEAN + 'c,"1,024",50,10,2,30,4\n', "line 4: the width '1,024' is ambiguous"),
    ],
)
def test_a_bad_table_is_refused(write, content, message):
    with pytest.raises(ValueError, match=f"boxes.csv.*{message}"):
        bo.datasets.faces(write(content))


@pytest.mark.filterwarnings("ignore:.*little to learn")
def test_boxes_in_fractions_are_announced(write):
    with pytest.warns(bo.DataWarning, match="must be in pixels"):
        bo.datasets.faces(write("width,height,x,y,side\n200,100,0.5,0.5,0.2\n"))


def test_real_faces(real_data):
    table = hits(real_data / "genki-szsl")
    assert len(table) == 3500
    assert table[1:2] == hits_of([[175 / 3.2, 66 / 2.4, 209 / 3.2, 100 / 2.4]])
