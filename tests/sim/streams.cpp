#include "streams.hpp"

#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <unistd.h>

#include <list>

#include "graphs.hpp"
#include "memory.hpp"

namespace trainyard::sim {
namespace {

constexpr c10::DeviceIndex kMostDevices = 16;
constexpr std::int64_t kPooledStreams = 32;

// For each stream, the latest ticket that is known to have ended.
using Clock = std::unordered_map<c10::Stream, std::int64_t>;

struct Event {
  Clock clock;
  Moment moment;
  std::int64_t update;
  bool polled = false;
};

struct Transfer {
  Moment moment;
  at::Tensor pinned;
  at::Tensor values;  // Of a download, or of an upload's source when it began.
  bool is_download;
  std::string site;
};

struct Timeline {
  std::int64_t tickets = 0;
  std::int64_t pooled = 0;
  std::unordered_map<c10::Stream, Clock> streams;
  Clock host;
  std::list<Transfer> transfers;
};

Timeline& timeline() {
  static auto* const instance = new Timeline;
  return *instance;
}

thread_local c10::DeviceIndex current_device = 0;
thread_local std::array<c10::StreamId, kMostDevices> current_streams{};

c10::Stream stream_on(at::Device device, c10::StreamId id) {
  return c10::Stream(c10::Stream::UNSAFE, resolved(device), id);
}

bool covers(const Clock& clock, const Moment& moment) {
  const auto found = clock.find(moment.stream);
  return found != clock.end() && found->second >= moment.ticket;
}

void join(Clock& clock, const Clock& other) {
  for (const auto& [stream, ticket] : other) clock[stream] = std::max(clock[stream], ticket);
}

template <class Picks>
void end_transfers(const Picks& picks) {
  timeline().transfers.remove_if([&](const Transfer& transfer) {
    if (!picks(transfer)) return false;
    void* pinned = transfer.pinned.data_ptr();
    if (transfer.is_download) {
      std::memcpy(pinned, transfer.values.data_ptr(), transfer.values.nbytes());
    } else if (std::memcmp(pinned, transfer.values.data_ptr(), transfer.values.nbytes()) != 0) {
      die("pinned memory was changed while an upload from it was under way (begun at " +
          transfer.site + "); wait for the stream first");
    }
    return true;
  });
}

void host_waits_for(const Clock& clock) {
  join(timeline().host, clock);
  end_transfers([](const Transfer& transfer) { return is_over(transfer.moment); });
}

void begin_transfer(Transfer transfer) {
  const auto lock = hold();
  end_transfers([&](const Transfer& earlier) {
    return earlier.pinned.data_ptr() == transfer.pinned.data_ptr() &&
           precedes(earlier.moment, transfer.moment.stream);
  });
  if (transfer.is_download) {
    std::memset(transfer.pinned.data_ptr(), 0xFF, transfer.pinned.nbytes());
  } else {
    transfer.values = transfer.pinned.clone();
  }
  timeline().transfers.push_back(std::move(transfer));
}

struct Backend final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return at::kCUDA; }
  c10::DeviceIndex deviceCount() const noexcept override { return device_count(); }
  at::Device getDevice() const override { return {at::kCUDA, current_device}; }
  void setDevice(at::Device device) const override { current_device = resolved(device).index(); }
  void uncheckedSetDevice(at::Device device) const noexcept override {
    if (device.has_index()) current_device = device.index();
  }
  at::Device exchangeDevice(at::Device device) const override {
    return {at::kCUDA, std::exchange(current_device, resolved(device).index())};
  }

  c10::Stream getStream(at::Device device) const override { return current_stream(device); }
  c10::Stream getDefaultStream(at::Device device) const override { return stream_on(device, 0); }
  c10::Stream getStreamFromGlobalPool(at::Device device, bool urgent) const override {
    const auto lock = hold();
    const std::int64_t number = timeline().pooled++ % kPooledStreams;
    if (timeline().pooled <= kPooledStreams) note_kernel("streams besides the default one");
    return stream_on(device, 1 + number + (urgent ? kPooledStreams : 0));
  }
  c10::Stream getNewStream(at::Device device, int priority) const override {
    return getStreamFromGlobalPool(device, priority < 0);
  }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    return stream_on(stream.device(),
                     std::exchange(current_streams[stream.device_index()], stream.id()));
  }
  void* getStreamNativeHandle(c10::Stream stream) const override {
    return std::bit_cast<void*>(stream.id() * kMostDevices + stream.device_index());
  }
  bool queryStream(const c10::Stream& stream) const override {
    synchronize(stream, "polling a stream");
    return true;
  }
  void synchronizeStream(const c10::Stream& stream) const override {
    synchronize(stream, "waiting for a stream");
  }
  void synchronizeDevice(c10::DeviceIndex index) const override {
    forbid_in_capture("waiting for the device");
    const auto lock = hold();
    count(Count::syncs, "waiting for the device");
    for (const auto& [stream, clock] : timeline().streams) {
      if (stream.device_index() == index) host_waits_for(clock);
    }
  }
  void recordDataPtrOnStream(const c10::DataPtr& data, const c10::Stream& stream) const override {
    record_stream(data.get(), stream);
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex index,
              c10::EventFlag /*flag*/) const override {
    if (index >= 0 && index != stream.device_index()) refuse("an event moved to another device");
    const auto lock = hold();
    const Moment moment = enqueue(stream);
    destroyEvent(*event, index);
    *event = new Event{timeline().streams[stream], moment, current_update()};
  }
  void destroyEvent(void* event, c10::DeviceIndex /*index*/) const noexcept override {
    delete static_cast<Event*>(event);
  }
  void block(void* event, const c10::Stream& stream) const override {
    const auto lock = hold();
    if (event != nullptr) join(timeline().streams[stream], static_cast<Event*>(event)->clock);
  }
  // The device is always behind at the first look. What a watchdog thread sees orders nothing.
  bool queryEvent(void* handle) const override {
    const auto lock = hold();
    auto* event = static_cast<Event*>(handle);
    if (event == nullptr || is_over(event->moment)) return true;
    if (!std::exchange(event->polled, true)) return false;
    if (gettid() == getpid()) host_waits_for(event->clock);
    return true;
  }
  // Waiting for an earlier update leaves the present one queued, so the device does not run dry.
  void synchronizeEvent(void* handle) const override {
    const auto lock = hold();
    forbid_in_capture("waiting for an event");
    const auto* event = static_cast<Event*>(handle);
    if (event == nullptr || is_over(event->moment)) return;
    if (event->update == current_update()) count(Count::syncs, "waiting for an event");
    host_waits_for(event->clock);
  }
};

}  // namespace

c10::DeviceIndex device_count() {
  static const auto count = static_cast<c10::DeviceIndex>(
      std::clamp<std::int64_t>(setting("TRAINYARD_SIM_DEVICES", 8), 0, kMostDevices));
  return count;
}

at::Device resolved(at::Device device) {
  if (device.index() >= device_count()) refuse("there is no " + device.str());
  return {at::kCUDA, device.has_index() ? device.index() : current_device};
}

c10::Stream current_stream(at::Device device) {
  return stream_on(device, current_streams[resolved(device).index()]);
}

c10::Stream stream_of(void* handle) {
  const auto number = std::bit_cast<std::int64_t>(handle);
  return stream_on({at::kCUDA, static_cast<c10::DeviceIndex>(number % kMostDevices)},
                   number / kMostDevices);
}

Moment enqueue(c10::Stream stream) {
  const auto lock = hold();
  return {stream, timeline().streams[stream][stream] = ++timeline().tickets};
}

bool precedes(const Moment& moment, c10::Stream stream) {
  return covers(timeline().streams[stream], moment) || is_over(moment);
}

bool is_over(const Moment& moment) { return covers(timeline().host, moment); }

void synchronize(c10::Stream stream, const std::string& why) {
  forbid_in_capture("a synchronisation (" + why + ")");
  const auto lock = hold();
  count(Count::syncs, why);
  host_waits_for(timeline().streams[stream]);
}

void begin_upload(const Moment& moment, const at::Tensor& source) {
  begin_transfer({moment, source, {}, false, call_site()});
}

void begin_download(const Moment& moment, const at::Tensor& target, const at::Tensor& values) {
  begin_transfer({moment, target, at::empty_like(target).copy_(values), true});
}

void install_streams() { c10::impl::registerDeviceGuard(at::kCUDA, new Backend); }

}  // namespace trainyard::sim
