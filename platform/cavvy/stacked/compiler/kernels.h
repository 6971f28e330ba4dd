// The fused MLP as operations that compiled code can call. `call` holds the kernel's address, its
// layout's, and the number of samples. A result of size 0 is one that is not wanted.

static void* cavvy_address(AtenTensorHandle tensor) {
  void* address;
  aoti_torch_get_data_ptr(tensor, &address);
  return address;
}

static void* cavvy_result(const int64_t* sizes, int64_t rank, AtenTensorHandle* tensor) {
  std::vector<int64_t> strides(rank, 1);
  for (int64_t axis = rank - 1; axis > 0; axis--) strides[axis - 1] = strides[axis] * sizes[axis];
  int32_t type = aoti_torch_dtype_float32(), cpu = aoti_torch_device_type_cpu();
  if (aoti_torch_empty_strided(rank, sizes, strides.data(), type, cpu, -1, tensor)) {
    throw std::bad_alloc();
  }
  return sizes[0] ? cavvy_address(*tensor) : nullptr;
}

AOTITorchError aoti_torch_cpu_forward(
    AtenTensorHandle call, AtenTensorHandle weights, AtenTensorHandle inputs,
    const int64_t* first, int64_t first_rank, const int64_t* second, int64_t second_rank,
    AtenTensorHandle* outputs, AtenTensorHandle* kept) {
  auto how = static_cast<int64_t*>(cavvy_address(call));
  reinterpret_cast<void (*)(int64_t, int64_t, int64_t, void*, void*, void*, void*)>(how[0])(
      how[1], 1, how[2], cavvy_address(weights), cavvy_address(inputs),
      cavvy_result(first, first_rank, outputs), cavvy_result(second, second_rank, kept));
  return 0;
}

AOTITorchError aoti_torch_cpu_backward(
    AtenTensorHandle call, AtenTensorHandle weights, AtenTensorHandle kept,
    AtenTensorHandle of_outputs, const int64_t* first, int64_t first_rank, const int64_t* second,
    int64_t second_rank, AtenTensorHandle* of_weights, AtenTensorHandle* of_inputs) {
  auto how = static_cast<int64_t*>(cavvy_address(call));
  reinterpret_cast<void (*)(int64_t, int64_t, int64_t, void*, void*, void*, void*, void*)>(how[0])(
      how[1], 1, how[2], cavvy_address(weights), cavvy_address(kept), cavvy_address(of_outputs),
      cavvy_result(first, first_rank, of_weights), cavvy_result(second, second_rank, of_inputs));
  return 0;
}
