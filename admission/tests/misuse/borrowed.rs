use braidway_admission::{Call, Outcome, Resource, Scope};

fn resolve(scope: Scope) {
    scope.resolve(Outcome::value(1));
}

fn replace(resource: Resource<u32>) {
    resource.configure(1);
}

fn change(call: Call<u32, Vec<u8>>) {
    call.resource().clear();
}

fn main() {}
