orchestrator:
  host: 127.0.0.1
  port: 8765
  chunk_size: 500
  dataset:
    processor_type: huggingface_datasets
    dataset_path: museum/prints
    dataset_config: 1900
    dataset_split: train
    dataset_url_column: scan_url
    name: Prints
  vllm:
    model: org/small-vlm
    max_model_len: 4096
    enforce_eager: true
    batch_size: 8
    sampling:
      temperature: 0.4
      max_tokens: 200
      skip_special_tokens: true
      stop: ["<|im_end|>"]
    refusal_markers: [not permitted]
    retry_prompt: Say what is in the print.
    retry_sampling: {temperature: 0.9}
    stages:
      - name: look
        prompts:
          - "What is in this print, titled {column:title}?"
        output_field: long
      - name: trim
        model: org/large-vlm
        prompts:
          - "Halve this: {col:long}"
        output_field: brief
        requires: [look]
        gpu_memory_utilization: 0.4
  storage:
    data_dir: ./out
  auth:
    worker_tokens:
      - token: made-up-token-1
        name: first worker
