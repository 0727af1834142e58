"""The usual script: SDK playback, `predict` and a CSV. sdk_replay.py RECORDING MODEL CSV"""

import csv
import sys

import cv2
import numpy as np
import pyrealsense2 as rs
from common import SIZE, stock_yolo

recording, weights, table = sys.argv[1:]
model, config, pipeline = stock_yolo(weights), rs.config(), rs.pipeline()
config.enable_device_from_file(recording, repeat_playback=False)
config.enable_stream(rs.stream.color)
playback = pipeline.start(config).get_device().as_playback()
playback.set_real_time(False)
with open(table, "w", newline="") as file:
    while True:
        arrived, frames = pipeline.try_wait_for_frames(100)
        if arrived:
            bgr = cv2.cvtColor(np.asarray(frames.get_color_frame().get_data()), cv2.COLOR_RGB2BGR)
            boxes = model.predict(bgr, imgsz=SIZE, verbose=False)[0].boxes.data.tolist()
            csv.writer(file).writerows([frames.frame_number, *box] for box in boxes)
        elif playback.current_status() == rs.playback_status.stopped:
            break
pipeline.stop()
