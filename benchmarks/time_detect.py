"""Prints the median milliseconds for one frame: time_detect.py RECORDING ours|PEER_MODEL [THREADS]"""

import statistics
import sys
import time
from itertools import islice

from common import SIZE, stock_yolo

from bottle_perception import Detector, open_recording

recording, contender, *threads = sys.argv[1:]
images = [frame.read().rgb().copy() for frame in islice(open_recording(recording).frames(), 0, 150, 3)]
if contender == "ours":
    detect = Detector().detect
else:
    model, images = stock_yolo(contender), [image[..., ::-1].copy() for image in images]

    def detect(bgr):
        return model.predict(bgr, imgsz=SIZE, verbose=False)


for image in images[:10]:
    detect(image)
if threads:
    sys.modules["torch"].set_num_threads(int(threads[0]))
times = []
for image in images * 2:
    start = time.perf_counter()
    detect(image)
    times.append(time.perf_counter() - start)
print(statistics.median(times) * 1000)
