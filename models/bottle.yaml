# YOLO11n's neck and head on MobileNetV3-Large, for which ImageNet weights exist. Stock Ultralytics builds it.
nc: 1
backbone:
  - [-1, 1, TorchVision, [160, mobilenet_v3_large, null, true, 3, true]]
  - [0, 1, Index, [40, 7]]
  - [0, 1, Index, [112, 13]]
  - [0, 1, Index, [160, 16]]
  - [-1, 1, SPPF, [192, 5]]
head:
  - [-1, 1, nn.Upsample, [null, 2, nearest]]
  - [[-1, 2], 1, Concat, [1]]
  - [-1, 1, C3k2, [128, false]]
  - [-1, 1, nn.Upsample, [null, 2, nearest]]
  - [[-1, 1], 1, Concat, [1]]
  - [-1, 1, C3k2, [64, false]]
  - [-1, 1, Conv, [64, 3, 2]]
  - [[-1, 7], 1, Concat, [1]]
  - [-1, 1, C3k2, [128, false]]
  - [-1, 1, Conv, [128, 3, 2]]
  - [[-1, 4], 1, Concat, [1]]
  - [-1, 1, C3k2, [192, true]]
  - [[10, 13, 16], 1, Detect, [nc]]
