// Stands between UCX and libibverbs, and counts. Link it, or preload it: with COUCX_COUNT_VERBS set, a
// process prints its counts when it exits.

#include "verbs_counter.hpp"

#include <dlfcn.h>
#include <infiniband/verbs.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <span>

#undef ibv_reg_mr

namespace {

constinit verbs_counts counts{};

template <class Function>
Function* real(const char* name) {
  return reinterpret_cast<Function*>(::dlsym(::dlopen("libibverbs.so.1", RTLD_NOW), name));
}

decltype(ibv_context_ops::post_send) real_post_send = nullptr;
std::array<char, IBV_SYSFS_NAME_MAX> first_device{};

int counted_post_send(ibv_qp* queue, ibv_send_wr* first, ibv_send_wr** refused) {
  auto& bytes = counts.bytes.at(std::strcmp(queue->context->device->name, first_device.data()) == 0 ? 0 : 1);
  for (const ibv_send_wr* each = first; each != nullptr; each = each->next) {
    ++counts.work_requests;
    for (const ibv_sge& piece : std::span(each->sg_list, each->num_sge)) bytes += piece.length;
  }
  return real_post_send(queue, first, refused);
}

[[gnu::destructor]] void report() {
  if (std::getenv("COUCX_COUNT_VERBS") != nullptr)
    std::fprintf(stderr, "verbs %lu %lu\n", counts.work_requests.load(), counts.registrations.load());
}

}  // namespace

verbs_counts& verbs_so_far() { return counts; }

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
ibv_context* ibv_open_device(ibv_device* device) {
  ibv_context* opened = real<decltype(ibv_open_device)>("ibv_open_device")(device);
  if (opened == nullptr) return nullptr;
  if (first_device[0] == 0) std::memcpy(first_device.data(), device->name, first_device.size());
  real_post_send = opened->ops.post_send;
  opened->ops.post_send = counted_post_send;
  return opened;
}

ibv_mr* ibv_reg_mr(ibv_pd* domain, void* data, std::size_t size, int rights) {
  ++counts.registrations;
  return real<decltype(ibv_reg_mr)>("ibv_reg_mr")(domain, data, size, rights);
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* domain, void* data, std::size_t size, std::uint64_t base, unsigned rights) {
  ++counts.registrations;
  return real<decltype(ibv_reg_mr_iova2)>("ibv_reg_mr_iova2")(domain, data, size, base, rights);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
