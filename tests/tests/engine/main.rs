//! The engine, tested through its public API.

mod device;

mod cpu {
    oarlock_tests::op_handle_tests!(|places| oarlock_engine::Runtime::builder().cpu_places(places));
}

mod queued {
    oarlock_tests::op_handle_tests!(crate::device::queued_places);
}
