//! The contract as its users meet it: through descriptors, exported text and calls.

mod calls;
mod descriptors;
mod published;
mod tokens;

use prost_reflect::DescriptorPool;

fn pool() -> DescriptorPool {
    DescriptorPool::decode(telha_contracts::export::file_descriptor_set()).unwrap()
}
