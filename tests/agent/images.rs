//! Images that the model reads.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::support::assert_has;
use crate::support::harness::{JAILED, Project, assert_paired, on_every_backend};
use crate::support::model::{Model, call, call_events, http, reply};

fn sent_images(model: &Model) -> Vec<image::DynamicImage> {
    let body = model.requests().pop().unwrap().body.to_string();
    let encoded = body.split(";base64,").skip(1).map(|rest| rest.split('"').next().unwrap());
    encoded.map(|text| image::load_from_memory(&BASE64_STANDARD.decode(text).unwrap()).unwrap()).collect()
}

#[test]
fn an_image_is_known_by_its_contents_shrunk_and_sent_after_all_results() {
    on_every_backend(|project| {
        let path = project.root.join("wide.txt");
        image::RgbImage::new(3136, 20).save_with_format(path, image::ImageFormat::Png).unwrap();
        let calls = [(0, "wide.txt"), (1, "README.md")]
            .map(|(at, path)| call_events(at, "read_file", &json!({"path": path}).to_string()));
        let model = Model::new([reply(&calls.concat(), "tool_calls")]);
        project.run(&model, JAILED).succeeded();
        assert_paired(&model.requests()[1]);
        assert_eq!(
            Vec::from_iter(sent_images(&model).iter().map(|it| (it.width(), it.height()))),
            [(1568, 10)]
        );
    });
}

#[test]
fn a_broken_or_huge_image_is_an_error_and_the_task_goes_on() {
    let project = Project::new();
    project.write("broken.png", b"\x89PNG\r\n\x1a\nnot really");
    project.write(
        "huge.gif",
        b"GIF89a\xff\xff\xff\xff\0\0\0,\0\0\0\0\xff\xff\xff\xff\x80\0\0\0\0\0\0\x02\x02\x44\x01\0;",
    );
    let results = project
        .results(JAILED, ["broken.png", "huge.gif"].map(|path| call("read_file", json!({"path": path}))));
    assert!(results.iter().all(|result| result.starts_with("Error: ")), "{results:?}");
    assert_has(&results[1], "65535");
}

#[test]
fn a_refused_image_is_left_out_and_the_session_goes_on() {
    let project = Project::new();
    image::RgbImage::new(2, 2).save(project.root.join("a.png")).unwrap();
    let refusal = || http("400 Bad Request", json!({"error": {"message": "this model takes only text"}}));
    let model = Model::new([call("read_file", json!({"path": "a.png"})), refusal()]);
    project.run(&model, JAILED).succeeded();
    assert!(sent_images(&model).is_empty());
    project.run(&Model::new([refusal()]), &["--continue"]).succeeded();
}
