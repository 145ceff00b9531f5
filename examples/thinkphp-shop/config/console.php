<?php

return ['commands' => [app\command\OpenShop::class]];
