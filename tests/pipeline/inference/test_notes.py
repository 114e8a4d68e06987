from oncoseg.pipeline.inference.notes import Notes
from oncoseg.pipeline.runtime.tables import write_csv


def test_a_note_on_each_of_a_slides_nuclei_follows_its_place(tmp_path):
    places = [(20 * x, 20 * y) for x in range(150) for y in range(150)]
    old = [
        {"case": "A", "object": n, "centre_x_px": x, "centre_y_px": y, "equivalent_diameter_px": 12}
        for n, (x, y) in enumerate(places)
    ]
    write_csv(
        table := tmp_path / "measurements.csv", [row | {"mine": row["object"]} for row in old]
    )
    new = [row | {"object": 0, "centre_x_px": row["centre_x_px"] + 3} for row in old[:0:-1]]
    notes = Notes(table, old[0])
    found = [int(row["mine"]) for row in notes.added_to(new, old[0])]
    assert found == [*range(len(old) - 1, 0, -1)]
    assert notes.keep_unplaced() == 1
