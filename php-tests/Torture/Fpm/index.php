<?php

require __DIR__ . '/../../bootstrap.php';

unserialize($_GET['request'])->serve();
