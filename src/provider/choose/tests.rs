use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::{Value, json};

use super::*;

/// A server that gives one answer with these headers.
fn serve(headers: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        BufReader::new(&stream).lines().map(Result::unwrap).find(String::is_empty);
        write!(stream, "HTTP/1.1 {headers}\r\nContent-Length: 2\r\n\r\n{{}}").unwrap();
    });
    address
}

async fn pick(variables: &[(&str, &str)], config: Value, local_server: &str) -> anyhow::Result<ChosenModel> {
    let env = variables.iter().map(|(name, value)| (name.into(), value.into())).collect();
    let host = Host { env, home: "/home/me".into(), autohand_home: "/home/me/.autohand".into() };
    choose(&host, &serde_json::from_value(config)?, &ModelChoice::default(), [local_server, ""]).await
}

/// The address of a request, and the key that it would carry.
async fn target(variables: &[(&str, &str)], config: Value) -> anyhow::Result<(String, Option<String>)> {
    let endpoint = pick(variables, config, "").await?.endpoint;
    Ok((endpoint.url("x").into(), endpoint.key.map(|key| key.expose().into())))
}

#[tokio::test]
async fn a_key_variable_chooses_its_provider_and_says_so() {
    let choice = pick(&[("OPENAI_API_KEY", "k")], json!({}), "").await.unwrap();
    assert_eq!(choice.endpoint.to_string(), "openai at https://api.openai.com");
    assert!(choice.notices[0].contains("OPENAI_API_KEY is set"));
}

#[tokio::test]
async fn a_local_server_is_recognised_and_other_programs_are_not() {
    let kind = async |headers| pick(&[], json!({}), &serve(headers)).await.map(|choice| choice.endpoint.kind);
    assert_eq!(kind("503 Loading\r\nServer: llama.cpp").await.unwrap(), ProviderKind::LlamaCpp);
    assert_eq!(
        kind("200 OK\r\nServer: BaseHTTP/0.6\r\nContent-Type: application/json").await.unwrap(),
        ProviderKind::Mlx
    );
    let advice = kind("200 OK\r\nServer: nginx").await.unwrap_err().to_string();
    assert!(advice.contains("OPENROUTER_API_KEY") && advice.contains("--setup"));
}

#[tokio::test]
async fn a_key_goes_only_to_the_address_that_it_is_for() {
    let keys = [("OPENAI_API_KEY", "ambient"), ("OPENROUTER_API_KEY", "other")];
    let redirected = [("OPENAI_API_KEY", "ambient"), ("OPENAI_BASE_URL", "https://b.test/v2")];
    let cases: [(&[_], _, _, _); 7] = [
        (&keys, json!({}), "https://api.openai.com/v1/x", Some("ambient")),
        (&keys, json!({"baseUrl": "https://a.test"}), "https://a.test/v1/x", None),
        (&keys, json!({"baseUrl": "https://a.test", "apiKey": "own\n"}), "https://a.test/v1/x", Some("own")),
        (
            &keys,
            json!({"baseUrl": "http://a.test", "apiKeyEnv": "OPENAI_API_KEY"}),
            "http://a.test/v1/x",
            Some("ambient"),
        ),
        (&redirected, json!({}), "https://b.test/v2/x", Some("ambient")),
        (&redirected, json!({"apiKey": "own"}), "https://api.openai.com/v1/x", Some("own")),
        (&redirected, json!({"baseUrl": "https://api.openai.com/v1/"}), "https://api.openai.com/v1/x", None),
    ];
    for (variables, section, address, key) in cases {
        let found = target(variables, json!({"provider": "openai", "openai": section})).await.unwrap();
        assert_eq!(found, (address.into(), key.map(String::from)), "{section}");
    }
    let local = target(&keys, json!({"llamacpp": {"port": 9}})).await.unwrap();
    assert_eq!(local, ("http://127.0.0.1:9/v1/x".into(), None));
}

#[tokio::test]
async fn unusable_settings_are_explained() {
    let cases = [
        (json!({"provider": "other", "providers": {"mine": {}}}), "groq, mistral, mine"),
        (json!({"providers": {"mine": {}}}), "providers.mine needs a baseUrl"),
        (json!({"providers": {"mine": {"baseUrl": "https://a.test"}}}), "names no model"),
        (json!({"providers": {"openai": {}}}), "the name of a built-in provider"),
        (json!({"provider": "openrouter"}), "set OPENROUTER_API_KEY"),
        (
            json!({"openai": {"apiKey": "k", "baseUrl": "https://openrouter.ai/api/v1"}}),
            "openrouter's address",
        ),
        (json!({"mlx": {"baseUrl": "localhost:8080"}}), "mlx.baseUrl: it must be an address"),
        (json!({"mlx": {"baseUrl": "http://me:pw@a.test"}}), "no user or password"),
        (json!({"mlx": {"baseUrl": "http://a.test:1", "port": 2}}), "different ports"),
    ];
    for (config, expected) in cases {
        let message = format!("{:#}", target(&[], config).await.unwrap_err());
        assert!(message.contains(expected), "{message}");
    }
}

#[tokio::test]
async fn addresses_are_taken_as_each_providers_own_clients_take_them() {
    let cases: [(&[_], _, _); 6] = [
        (&[("OLLAMA_HOST", "0.0.0.0")], json!({"ollama": {"model": "m"}}), "http://127.0.0.1:11434/api/x"),
        (&[("OLLAMA_HOST", "a.test:9")], json!({"ollama": {"model": "m"}}), "http://a.test:9/api/x"),
        (&[], json!({"ollama": {"model": "m", "baseUrl": "http://a.test/v1"}}), "http://a.test/api/x"),
        (&[("ANTHROPIC_API_KEY", "k")], json!({}), "https://api.anthropic.com/v1/x"),
        (&[], json!({"anthropic": {"baseUrl": "https://a.test/anthropic"}}), "https://a.test/anthropic/v1/x"),
        (&[], json!({"openai": {"baseUrl": "https://api.deepseek.com"}}), "https://api.deepseek.com/v1/x"),
    ];
    for (variables, config, expected) in cases {
        assert_eq!(target(variables, config).await.unwrap().0, expected);
    }
}

#[tokio::test]
async fn a_custom_provider_gets_no_key_but_its_own() {
    let keys = [("OPENAI_API_KEY", "ambient"), ("ANTHROPIC_API_KEY", "ambient")];
    for api in ["openai", "anthropic"] {
        let config = json!({"providers": {"mine": {"baseUrl": "https://a.test", "model": "m", "api": api}}});
        assert_eq!(target(&keys, config).await.unwrap().1, None);
    }
}
