<?php

require __DIR__ . '/../vendor/autoload.php';

$http = (new think\App(dirname(__DIR__)))->http;
$response = $http->run();
$response->send();
$http->end($response);
