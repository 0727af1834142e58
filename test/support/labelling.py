"""What a labeller would hand back."""

import json


def export_of(folder, labels, nudging=False):
    """A Label Studio export of the exact labels. A `nudging` labeller only shifts any pre-labels a little."""
    tasks = json.loads((folder / "tasks.json").read_text())
    for task in tasks:
        name = task["data"]["image"].rpartition("/")[2].replace(".jpg", ".txt")
        results = []
        for line in (labels / name).read_text().splitlines():
            x, y, width, height = (100 * float(value) for value in line.split()[1:])
            shape = {"x": x - width / 2, "y": y - height / 2, "width": width, "height": height}
            results.append({"type": "rectanglelabels", "value": {**shape, "rectanglelabels": ["bottle"]}})
        if (offered := task.pop("predictions", None)) and nudging:
            results = offered[0]["result"]
        for result in results * nudging:
            result["value"]["width"] *= 0.98 if offered else 0.8
        task["annotations"] = [{"result": results}]
    (folder / "export.json").write_text(json.dumps(tasks))
    return folder
