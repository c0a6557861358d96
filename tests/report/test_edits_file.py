import pytest

from trainready import SettingsError
from trainready._formats.edits import read_edits

PLAIN = "id,action,value\n007.jpg#0,drop,\nb.jpg#0,relabel,猫\nb.jpg#0,move,test\n"


def read(tmp_path, content):
    (tmp_path / "edits.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return [(edit.id, edit.action, edit.value) for edit in read_edits(tmp_path / "edits.csv")]


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        "sep=;\n" + PLAIN.replace(",", ";"),
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", " , ").replace("drop", "Drop").replace("id", "ID"),
        "My edits,,\n,,\n" + PLAIN.replace("\n", ",,\n\n") + ",,\n",
        PLAIN + "007.jpg#0,drop\nundecided.jpg#0,,\n",
        'note,"value",action,id\n"a, b",,drop,007.jpg#0\n,猫,relabel,b.jpg#0\n,test,move,"b.jpg#0"',
    ],
)
def test_a_file_as_a_spreadsheet_saves_it_gives_the_same_edits(tmp_path, saved):
    expected = [("007.jpg#0", "drop", ""), ("b.jpg#0", "relabel", "猫"), ("b.jpg#0", "move", "test")]
    assert read(tmp_path, saved) == read(tmp_path, PLAIN) == expected


def test_only_an_apostrophe_that_guards_a_formula_is_taken_off(tmp_path):
    assert read(tmp_path, "id,action,value\n'-a#0,relabel,'=1+1\n'a#0,relabel,'tis") == [
        ("-a#0", "relabel", "=1+1"),
        ("'a#0", "relabel", "'tis"),
    ]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("a#0,drop,\n", "has no header"),
        (PLAIN + "c#0,delete,\n", "line 5: 'delete' is not an action"),
        (PLAIN + "c#0,relabel,\n", "line 5: relabel needs a class name"),
        (PLAIN + ",drop,\n", "line 5: the id is empty"),
        (PLAIN + "007.jpg#0,keep,\n", "line 5: this contradicts line 2"),
        (PLAIN + "b.jpg#0,relabel,dog\n", "line 5: this contradicts line 3"),
        (PLAIN + "c#0,relabel,tench, Tinca tinca\n", "line 5: the row has more cells"),
        (PLAIN + 'c#0,relabel,"dog\nd#0,drop,\n', "double quotes"),
        ("id,action,value,Value\n", "two columns named value"),
        (PLAIN.encode("utf-16"), "CSV UTF-8"),
    ],
)
def test_a_row_that_is_no_edit_is_named_with_its_line(tmp_path, content, words):
    with pytest.raises(SettingsError, match=words):
        read(tmp_path, content)
