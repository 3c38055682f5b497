# Makes a model's whole set of GGUF files, checks each one, and measures what each one loses.
# Copy this file into a folder of its own, name your model and two texts, and run:
#
#   qctl batch gguf-set.yaml --dry-run
#   qctl batch gguf-set.yaml

model: hf://HuggingFaceTB/SmolLM2-135M-Instruct   # or a folder
report: gguf/report.html

steps:
  - calibrate: calibration.safetensors
    text: varied.txt                              # 16,000 tokens or more, of all kinds
    tokens: 32768
    sensitivity-tokens: 0                         # only `codec: gguf` with a size needs them

  - quantize: gguf/{model}-{CODEC}.gguf
    codec: [q2_k, q3_k_s, q3_k_m, q3_k_l, iq4_xs, q4_k_s, q4_k_m, q5_k_s, q5_k_m, q6_k]
    calibration: calibration.safetensors

  - quantize: gguf/{model}-{CODEC}.gguf
    codec: [q8_0, bf16]

  - verify: all

  - evaluate: all
    text: test.txt                                # not the calibration's text
    tokens: 8192
